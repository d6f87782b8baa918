"""A trainer's other threads go on while a loader looks at the process."""

import pytest

from scripts import PLAIN, output_of, run, write

pytestmark = pytest.mark.shares_libraries


@pytest.mark.parametrize("library", ["PIL.ImageFile", "sqlite3", "h5py", "torch", "jax"])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_library_that_another_thread_is_importing_is_waited_for(tmp_path, library, workers):
    source = f"""
        import sys, threading, time
        import feedline

        def pause_at_first_line(frame, event, _):
            if frame.f_globals.get("__name__") == {library!r}:
                sys.settrace(None)
                half_imported.set()
                time.sleep(1)

        def import_slowly():
            sys.settrace(pause_at_first_line)
            import {library}

        half_imported = threading.Event()
        threading.Thread(target=import_slowly).start()
        assert half_imported.wait(100)
        print(*feedline.Loader(["a", "b"], 2, num_workers={workers}, shard="auto"))
    """
    assert output_of(*PLAIN, write(tmp_path, source), RANK="0", WORLD_SIZE="1") == "['a', 'b']"


def test_threads_of_a_spawned_trainer_take_snapshots_at_once(tmp_path):
    source = """
        import concurrent.futures, multiprocessing, threading, time
        import feedline

        class Rows(list):
            def __getstate__(self):
                time.sleep(self[0] / 2)

        def load(first):
            together.wait(100)
            return list(feedline.Loader(Rows([first, 5]), None, num_workers=1))

        def train():
            global together
            together = threading.Barrier(2)
            print(*concurrent.futures.ThreadPoolExecutor(2).map(load, [1, 2]))

        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=train).start()
    """
    ran = run(*PLAIN, write(tmp_path, source))
    assert ran.output == "[1, 5] [2, 5]\n", ran.errors
