"""What a user learns when a Python dataset fails, stalls, prints or is slow."""

import asyncio
import ctypes
import logging
import os
import re
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import feedline
from feedline._trainer.runners import runner
from processes import eventually
from toys import (
    AMPLE_SECONDS,
    Calls,
    MadeUpClock,
    OnArrival,
    Stream,
    hold,
    is_first_time,
    lists,
    load,
    note,
    outcomes,
)

pytestmark = pytest.mark.shares_libraries


def cancel():
    raise asyncio.CancelledError


def failing_at(bad, failure):
    def sample(index):
        if index in bad:
            failure()
        return index

    return sample


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_exception_comes_in_order_with_its_type_and_fields(num_workers):
    class Rejected(Exception):
        def __init__(self, path, *, code):
            super().__init__(f"{path} was rejected")
            self.path, self.code, self.socket = path, code, (x for x in ())

    def read_record():
        raise Rejected("a.bin", code=7)

    loader = feedline.Loader(Calls(failing_at({3}, read_record), 6), 2, num_workers=num_workers)
    first, error, last = outcomes(loader)
    assert (first, last) == ([0, 1], [4, 5])
    assert type(error) is Rejected
    assert (str(error), error.path, error.code) == ("a.bin was rejected", "a.bin", 7)
    assert error.__notes__[0] == "While loading sample 3."
    if num_workers:
        assert re.search(r'line \d+, in read_record\n +raise Rejected\("a.bin"', error.__notes__[1])
    assert loader.stats()["feedline_client_sample_errors_total"] == 1


def test_built_in_exceptions_keep_their_fields():
    failures = [
        lambda: open("/no/such/file"),  # noqa: SIM115
        lambda: b"a\xff".decode(),
        lambda: {}["key"],
        lambda: subprocess.run("exit 3", shell=True, check=True),
    ]
    missing, text, key, status = outcomes(feedline.Loader(Calls(lambda i: failures[i](), 4)))
    assert (type(missing), missing.errno, missing.filename) == (
        FileNotFoundError,
        2,
        "/no/such/file",
    )
    assert (text.start, text.object, key.args, status.returncode) == (1, b"a\xff", ("key",), 3)


@pytest.mark.parametrize("failure", [lambda: next(iter([])), sys.exit, cancel])
def test_a_sample_cannot_end_the_epoch_or_the_program(failure):
    first, error, last = outcomes(feedline.Loader(Calls(failing_at({1}, failure), 3)))
    assert (first, type(error), error.index, last) == ([0], feedline.SampleError, 1, [2])


def test_a_failing_worker_init_fn_is_raised_once_and_ends_the_pass():
    (error,) = outcomes(feedline.Loader(Calls(int), worker_init_fn=lambda number: 1 / 0))
    assert type(error) is ZeroDivisionError
    assert "While starting executor" in error.__notes__[0]


def test_a_single_crash_costs_nothing(tmp_path):
    crash = failing_at({5}, lambda: is_first_time(tmp_path / "met") and ctypes.string_at(0))
    assert lists(load(Calls(crash, 8))) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_crash_is_retried_and_then_reported_with_its_sample_and_signal(tmp_path):
    def bad_pointer():
        note(tmp_path / "log", "try")
        ctypes.string_at(0)

    first, error, last = outcomes(feedline.Loader(Calls(failing_at({3}, bad_pointer), 6), 2))
    assert (first, type(error), error.index, last) == ([0, 1], feedline.SampleError, 3, [4, 5])
    assert re.match(r"(?s)sample 3: its executor was killed by SIGSEGV.*in bad_pointer", str(error))
    assert (tmp_path / "log").read_text() == "try\n" * 3


def test_a_crash_among_quick_batches_fails_its_own_batch_alone():
    found = outcomes(feedline.Loader(Calls(failing_at({900}, lambda: os._exit(3)), 1000)))
    assert found.pop(900).index == 900
    assert found == [[index] for index in range(1000) if index != 900]


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: os._exit(3), lambda: time.sleep(100)])
def test_a_failed_sample_may_be_skipped_or_replaced(caplog, failure):
    dataset = Calls(failing_at({2}, failure), 8)
    assert lists(load(dataset, on_error="skip", sample_timeout=AMPLE_SECONDS)) == [
        [0, 1, 3],
        [4, 5, 6, 7],
    ]
    assert "skipped sample 2: " in caplog.text
    replaced = lists(load(dataset, on_error="replace", sample_timeout=AMPLE_SECONDS))
    plain = Calls(failing_at({2}, lambda: 1 / 0), 8)
    assert replaced == lists(load(plain, on_error="replace", num_workers=0))
    assert replaced[0].pop(2) != 2
    assert replaced == [[0, 1, 3], [4, 5, 6, 7]]


def test_a_replacement_under_a_sampler_is_one_of_its_keys():
    dataset = Calls(failing_at({50}, lambda: 1 / 0), 1000)
    assert lists(load(dataset, 1, sampler=[50, 51], on_error="replace")) == [[51], [51]]
    dataset = Calls(failing_at({51, 52}, lambda: 1 / 0), 1000)
    assert lists(load(dataset, 1, sampler=[50, 51, 52], on_error="replace")) == [[50]] * 3
    with pytest.raises(feedline.SampleError, match="sample 51 cannot be replaced"):
        load(dataset, 1, sampler=[51, 52], on_error="replace")


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_hundred_failures_in_a_row_are_an_error(on_error):
    with pytest.raises(feedline.SampleError, match=r"100 samples failed in a row.*ZeroDivision"):
        load(Calls(lambda i: 1 / 0, 200), on_error=on_error)


def test_a_sample_past_its_timeout_is_killed_and_shown():
    def wait_for_storage():
        time.sleep(100)

    dataset = Calls(failing_at({1}, wait_for_storage), 3)
    first, error, last = outcomes(feedline.Loader(dataset, sample_timeout=AMPLE_SECONDS))
    assert (first, error.index, last) == ([0], 1, [2])
    assert re.search(r"(?s)sample_timeout of 10 s.*in wait_for_storage", str(error))


def test_the_stall_warning_comes_after_30_seconds():
    assert runner.STALL_WARNING_SECONDS == 30


@pytest.mark.parametrize("is_starting", [False, True])
def test_a_stall_names_the_sample_and_shows_the_stack(tmp_path, monkeypatch, caplog, is_starting):
    monkeypatch.setattr(runner, "STALL_WARNING_SECONDS", 0.5)

    def wait_for_storage():
        hold(tmp_path / "held")

    stuck = failing_at({"b"}, wait_for_storage)
    dataset = Calls(str, part=OnArrival(wait_for_storage)) if is_starting else Calls(stuck)
    story = "executors are still starting" if is_starting else "sample 'b'; its executor is at"
    warning = rf"still waiting after \d+ s for .*{story}.*\n.*\n(  File.*\n)*.* in wait_for_storage"

    def release():
        try:
            eventually(lambda: re.search(warning, caplog.text))
        finally:
            (tmp_path / "held").unlink()

    releaser = threading.Thread(target=release)
    releaser.start()
    assert load(dataset, sampler="abc") == [["a", "b", "c"]]
    releaser.join()
    assert re.search(warning, caplog.text)


def test_time_that_the_trainer_spends_elsewhere_is_no_wait_and_no_stall(
    tmp_path, monkeypatch, caplog
):
    def waited():
        return loader.stats()["feedline_client_wait_seconds_total"]

    def release():
        try:
            eventually(lambda: waited() > before)
        finally:
            (tmp_path / "held").unlink()

    loader = feedline.Loader(
        Calls(failing_at({1}, lambda: hold(tmp_path / "held")), 2), num_workers=1
    )
    monkeypatch.setattr(runner, "STALL_WARNING_SECONDS", 3)
    batches = iter(loader)
    next(batches)
    eventually((tmp_path / "held").exists)
    time.sleep(3.5)
    caplog.clear()
    before, start = waited(), time.monotonic()
    threading.Thread(target=release).start()
    next(batches)
    spent = time.monotonic() - start
    assert 0 < waited() - before <= spent
    assert caplog.text.count("still waiting") <= spent // 3


def test_prints_and_logs_reach_the_trainer_before_their_batch(capsys, caplog):
    caplog.set_level(logging.INFO, "reader")

    def sample(index):
        print(f"é {index}", end=";")
        print("careful", file=sys.stderr)
        logging.getLogger("reader").info("100%% of %d", index)
        logging.getLogger("reader").debug("hidden")
        return index

    printed = complaints = ""
    for index, _ in enumerate(feedline.Loader(Calls(sample, 3))):
        out, err = capsys.readouterr()
        printed, complaints = printed + out, complaints + err
        assert f"é {index};" in printed
        assert ("reader", logging.INFO, f"100% of {index}") in caplog.record_tuples
    assert (complaints, len(caplog.records)) == ("careful\n" * 3, 3)


@pytest.mark.parametrize(
    ("seconds", "verdict"),
    [
        ({}, r"the dataset's code, on 1 .*num_workers"),
        ({37: 9}, "a few slow samples: 1 of .* sample 37, took 9.00 s, and the usual is 20.00 ms"),
    ],
)
def test_the_report_has_the_executors_timings(seconds, verdict):
    """tests/cpp/report_test.cpp has each verdict."""

    def sample(index):
        time.sleep(0.02)  # So that the trainer waits.
        clock.now += seconds.get(index, 0.02)

    clock = MadeUpClock()
    loader = feedline.Loader(Calls(sample, 60), 4, num_workers=1, worker_init_fn=clock.install)
    list(loader)
    assert re.search(f"The limit is {verdict}", loader.report())


def test_an_exceptions_slots_that_hold_none_are_kept():
    (error,) = outcomes(feedline.Loader(Calls(lambda i: np.ones(2).sum(axis=4), 1)))
    assert str(error) == "axis 4 is out of bounds for array of dimension 1"


@pytest.mark.parametrize("is_stream", [False, True])
def test_with_no_workers_a_caught_ctrl_c_loses_nothing(tmp_path, is_stream):
    def sample(index):
        if index == 2 and is_first_time(tmp_path / "met"):
            raise KeyboardInterrupt
        return index

    dataset = Stream(lambda: (sample(i) for i in range(4))) if is_stream else Calls(sample, 4)
    batches = iter(feedline.Loader(dataset, None, num_workers=0, on_error="skip"))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert list(batches) == [2, 3]
