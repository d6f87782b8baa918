"""Files that the trainer has open behave in executors as after a fork."""

import fcntl
import io
import os
import subprocess
import sys
import tempfile
import time

import pytest

import feedline
from feedline._snapshot import descriptors
from scripts import ROUTED, output_of, write
from toys import Calls, load


@pytest.mark.parametrize("mode", ["w", "w+", "a"])
def test_a_written_file_has_one_position_and_loses_no_line(tmp_path, mode):
    with (tmp_path / "log").open(mode) as log:
        log.write("first\n")
        loader = feedline.Loader(Calls(lambda i: log.write(f"{i}\n"), 40), num_workers=2)
        for _ in range(2):
            list(loader)
            log.write("end\n")
    lines = (tmp_path / "log").read_text().split()
    assert (lines[0], lines[41], lines[82:]) == ("first", "end", ["end"])
    assert sorted(map(int, lines[1:41] + lines[42:82])) == sorted([*range(40)] * 2)


def test_a_file_that_is_opened_again_under_the_same_number_is_a_new_one(tmp_path):
    dataset = Calls(lambda _: dataset.log.write("line\n"), 1)
    loader = feedline.Loader(dataset, num_workers=1)
    list(feedline.Loader([0]))  # Whatever feedline opens for good is open.
    for _ in range(3):
        with (tmp_path / "log").open("w") as dataset.log:
            list(loader)
        assert (tmp_path / "log").read_text() == "line\n"


def test_a_file_may_be_closed_as_soon_as_iteration_has_begun():
    with tempfile.TemporaryFile() as written, open(os.dup(written.fileno()), "rb") as read:
        written.write(b"ab")
        written.flush()
        batches = iter(feedline.Loader(Calls(lambda i: os.pread(read.fileno(), 1, i), 2), None))
    assert list(batches) == [b"a", b"b"]


@pytest.mark.parametrize("buffering", [0, 16])
def test_readers_and_writers_that_seek_do_not_disturb_each_other(buffering):
    def sample(index):
        file.seek(index * 20)
        time.sleep(0.002)
        found = file.read(1)[0]
        file.write(b"x")
        return found

    with tempfile.TemporaryFile(buffering=buffering) as file:
        file.write(b"".join(bytes([index]) * 20 for index in range(60)))
        assert load(Calls(sample, 60), None, num_workers=3) == list(range(60))
        assert os.pread(file.fileno(), 1200, 0)[1::20] == b"x" * 60


def test_a_file_keeps_its_number_its_options_and_its_layers(tmp_path):
    (path := tmp_path / "text").write_bytes(b"head\na\rb\r\n\xe9\n")
    options = {"encoding": "ascii", "errors": "replace", "buffering": 100}
    texts = [path.open(newline=each, **options) for each in (None, "", "\n", "\r", "\r\n")]
    for text in texts:
        text.readline()
    binary, nowhere = texts[0].buffer, open(os.devnull, "w")  # noqa: SIM115
    with path.open() as closed:
        pass

    def look():
        return [
            [(text.fileno(), text.name, text.mode, list(text)) for text in texts],
            (binary is texts[0].buffer, binary.__sizeof__() - io.BufferedReader.__basicsize__),
            (closed.closed, closed.name, nowhere.write("gone")),
        ]

    assert load(Calls(lambda _: look(), 1), None) == [look()]
    for file in (*texts, nowhere):
        file.close()


def test_lending_a_file_leaves_the_trainers_lock_on_it(tmp_path):
    probe = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with (tmp_path / "locked").open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        (lent := descriptors.Descriptors(False)).add(file.fileno(), file)
        assert lent.describe(False).ticket
        lent.hand_over()
        ran = subprocess.run([sys.executable, "-c", probe, file.name], capture_output=True)
    assert b"BlockingIOError" in ran.stderr


def test_a_loader_that_outlives_its_epoch_holds_no_pipe():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        pipe = child.stdin
        loader = feedline.Loader(Calls(lambda _: pipe is not None, 1), None)
        assert list(loader) == [True]
        pipe.close()
        assert child.wait(30) == 0


def test_a_loader_that_outlives_its_epoch_holds_no_lock(tmp_path):
    with (tmp_path / "locked").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        loader = feedline.Loader(Calls(lambda _: file.write("line"), 1), None)
        assert list(loader) == [4]
    with (tmp_path / "locked").open() as again:
        fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert again.read() == "line"


def test_bare_numbers_mean_the_trainers_files_and_pipes_end_with_the_epoch(tmp_path):
    script = """
    import os, socket, subprocess
    from torch.utils.data import DataLoader

    list(DataLoader([0], num_workers=1))
    with open("data", "w") as file:
        file.write("abcdef")
    numbers = [os.open("data", os.O_RDONLY) for _ in range(600)]
    for number in numbers:
        os.lseek(number, number % 6, os.SEEK_SET)
    folder, log = os.open(".", os.O_RDONLY), os.open("log", os.O_WRONLY | os.O_CREAT)
    child = subprocess.Popen(["wc", "-c"], stdin=subprocess.PIPE)
    pipe, unsent = child.stdin.fileno(), socket.socket(socket.AF_UNIX).detach()

    def sample(_):
        os.write(log, b"w"), os.write(pipe, b"w"), os.stat("data", dir_fd=folder)
        assert unsent not in [os.open("data", os.O_RDONLY) for _ in range(30)]
        return b"".join(os.read(number, 1) for number in numbers)

    batches = iter(DataLoader([0, 1], batch_size=None, num_workers=2, collate_fn=sample))
    assert list(batches) == [sample(0)] * 2
    child.stdin.close()
    child.wait(30)
    print(open("log").read())
    """
    assert output_of(*ROUTED, write(tmp_path, script)).split() == ["3", "www"]
