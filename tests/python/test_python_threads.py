"""A trainer's other threads go on while a loader looks at the process."""

import pytest

from scripts import PLAIN, output_of, write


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
