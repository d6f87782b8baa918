"""feedline.CpuPool."""

import asyncio
import concurrent.futures
import functools
import gc
import os
import random
import signal
import threading

import numpy as np
import pytest

import feedline
from processes import eventually, helpers, run_trainer
from toys import hold, is_first_time

pytestmark = pytest.mark.shares_libraries


@pytest.fixture
def cpus():
    with feedline.CpuPool(2) as pool:
        yield pool


def test_lambdas_closures_and_keywords_run_with_no_device(cpus):
    futures = [cpus.submit(lambda x, *, fn, n=n: fn(x) + n, 2, fn=abs) for n in range(5)]
    assert [future.result() for future in futures] == [2, 3, 4, 5, 6]
    assert cpus.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == ""
    assert len({cpus.submit(lambda: random.random()).result() for _ in range(6)}) == 6
    eventually(lambda: len(helpers("job")) == 1)  # A fork has that name until its first call.


@pytest.mark.parametrize("chunksize", [1, 3, 100])
def test_map_keeps_the_order(cpus, chunksize):
    found = cpus.map(lambda a, b: a * b, range(10), range(1, 20), chunksize=chunksize)
    assert list(found) == [n * (n + 1) for n in range(10)]


def test_large_arguments_and_results_stay_intact(cpus):
    arrays = [np.full((2000, 1000), n, np.float32).T for n in range(6)]
    for n, result in enumerate(list(cpus.map(np.negative, arrays))):
        assert np.array_equal(result, -arrays[n])
        result += 1
    assert cpus.submit(bytes.upper, b"a" * 10**7).result() == b"A" * 10**7


def test_exceptions_keep_their_type_and_fields(cpus):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")
            self.second = second

    def fail(kind, *arguments):
        raise kind(*arguments)

    error = cpus.submit(fail, Odd, 1, 2).exception()
    assert (type(error), error.second) == (Odd, 2)
    assert "in fail" in error.__notes__[-1]
    for kind in (StopIteration, SystemExit, KeyboardInterrupt):
        assert type(cpus.submit(fail, kind).exception()) is kind
    assert cpus.submit(open, "/no/such").exception().filename == "/no/such"


def test_what_cannot_travel_fails_only_its_own_call(cpus):
    for call in ((len, (n for n in ())), (lambda: (n for n in ()),)):
        with pytest.raises(feedline.SnapshotError, match="type generator cannot pass"):
            cpus.submit(*call).result()
    assert cpus.submit(abs, -1).result() == 1


def test_a_crash_is_tried_again_and_then_fails_only_its_own_call(cpus, tmp_path):
    def crash(marker):
        if marker is None or is_first_time(marker):
            signal.raise_signal(signal.SIGSEGV)
        return "survived"

    always, once = cpus.submit(crash, None), cpus.submit(crash, tmp_path / "crashed")
    assert once.result() == "survived"
    with pytest.raises(feedline.Error, match=r"(?s)SIGSEGV.* in crash"):
        always.result()


@pytest.mark.parametrize("role", ["worker", "broker"])
def test_calls_survive_a_killed_helper(cpus, tmp_path, role):
    marker = tmp_path / "held"
    future = cpus.submit(
        lambda array: (is_first_time(tmp_path / "first") and hold(marker)) or array.sum(),
        np.ones(10**6),
    )
    eventually(marker.exists)
    helpers(role)[0].kill()
    marker.unlink()
    assert future.result() == 10**6


def test_a_slow_call_holds_no_other_up_and_waiting_ones_can_be_cancelled(cpus, tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    slow = cpus.submit(hold, first)
    assert list(cpus.map(abs, range(5))) == list(range(5))
    other, waiting = cpus.submit(hold, second), cpus.submit(third.touch)
    eventually(lambda: first.exists() and second.exists())
    assert (slow.running(), slow.cancel(), waiting.cancel()) == (True, False, True)
    with pytest.raises(TimeoutError):
        next(cpus.map(abs, [1], timeout=0.1))
    second.unlink()
    assert next(concurrent.futures.as_completed([slow, other])) is other
    first.unlink()
    cpus.shutdown()
    assert (slow.done(), third.exists()) == (True, False)


@pytest.mark.parametrize("cancels", [False, True])
def test_a_shutdown_lets_running_calls_finish_and_then_leaves_no_process(tmp_path, cancels):
    pool = feedline.CpuPool(1)
    running, waiting = pool.submit(hold, tmp_path / "held"), pool.submit(abs, -1)
    eventually((tmp_path / "held").exists)
    pool.shutdown(wait=False, cancel_futures=cancels)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    (tmp_path / "held").unlink()
    assert running.result() is None
    assert waiting.cancelled() if cancels else waiting.result() == 1
    eventually(lambda: gc.collect() is None or not helpers("exec"))


def test_threads_and_asyncio_share_one(cpus):
    async def main():
        call = functools.partial(asyncio.get_running_loop().run_in_executor, cpus, pow, 2)
        return await asyncio.gather(*map(call, range(20)))

    found = []
    threads = [threading.Thread(target=lambda: found.append(asyncio.run(main()))) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert found == [[2**n for n in range(20)]] * 3


def test_it_runs_on_a_pool_with_the_projects_code(pool):
    pool.add_worker(environment={"WHERE": "there"})
    with feedline.CpuPool(broker=pool.address) as remote:
        assert remote.submit(os.getenv, "WHERE").result() == "there"
        assert remote.submit(is_first_time, pool.key_file).result() is False
        assert np.array_equal(remote.submit(np.sqrt, np.full(10**7, 4.0)).result(), [2] * 10**7)


def test_a_scripts_functions_keep_their_globals_and_pending_calls_finish_at_exit(tmp_path):
    source = """
        calls = 0
        def count():
            global calls
            calls += 1
            return calls

        pool = feedline.CpuPool(1)
        print([pool.submit(f).result() for f in (count, lambda: count(), count)], calls, flush=True)
        pool.submit(time.sleep, 0.2)
        pool.submit(print, "last")
    """
    assert run_trainer(source, tmp_path) == "[1, 2, 3] 0\nlast"


def test_jitted_jax_runs_on_large_arrays_and_results_stay_on_the_first_cpu(tmp_path):
    source = """
        import jax, jax.numpy as jnp
        jax.config.update("jax_num_cpu_devices", 2)
        jax.config.update("jax_default_device", jax.devices()[1])

        @jax.jit
        def centre(values):
            print("traced")
            return values - values.mean()

        values = jnp.arange(2.0**21) % 4
        expected = centre(values)
        with feedline.CpuPool(1) as pool:
            for result in pool.map(centre, [values] * 3):
                assert result.devices() == {jax.devices()[0]} != expected.devices()
                assert np.array_equal(result, expected)
            key = pool.submit(jax.random.fold_in, jax.random.key(1), 2).result()
        assert key.devices() == {jax.devices()[0]}
        own = jax.random.fold_in(jax.random.key(1), 2)
        assert jax.random.bits(key).item() == jax.random.bits(own).item()
    """
    assert run_trainer(source, tmp_path) == "traced\ntraced"


def test_a_wrong_argument_is_named(cpus):
    with pytest.raises(ValueError, match="max_workers must be from 1 to 1024, got 0"):
        feedline.CpuPool(0)
    with pytest.raises(ValueError, match="chunksize must be from 1"):
        cpus.map(abs, [1], chunksize=0)
