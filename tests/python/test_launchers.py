"""Ranks and devices that come late, and ranks that share a host."""

import json
import logging
import os
import pty
import subprocess
import sys

import pytest

import feedline
from feedline import _native
from feedline._trainer.devices import placement
from pictures import numbered
from scripts import PLAIN, ROUTED, environment, output_of, run, with_mpi, write

CORES = len(os.sched_getaffinity(0))


def launch(monkeypatch, rank=1, world_size=2):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", str(world_size))


@pytest.fixture(params=["python", "native"])
def make(request, photos):
    dataset = list(zip(range(50), range(50), strict=True))
    if request.param == "native":
        dataset = numbered(photos, count=50)
    return lambda **options: feedline.Loader(dataset, 4, shuffle=True, num_workers=0, **options)


def labels(batches):
    return [batch[1].tolist() for batch in batches]


def test_ranks_that_start_later_share_the_epoch_that_is_next(make, monkeypatch):
    early, told = make(shard="auto"), make(shard=(1, 2))
    assert len(early) == 13
    next(iter(early))
    launch(monkeypatch)
    told.set_epoch(1)
    assert len(early) == len(told) == 7
    assert [labels(early), labels(early)] == [labels(told), labels(told)]


def test_a_state_loaded_before_the_ranks_start_is_resumed(make, monkeypatch):
    told = make(shard=(1, 2))
    told.set_epoch(3)
    batches = iter(told)
    next(batches)
    early = make(shard="auto")
    early.load_state_dict(state := told.state_dict())
    state.clear()
    early.set_epoch(3)
    launch(monkeypatch)
    assert labels(early) == labels(batches)


def test_the_place_is_kept_when_the_ranks_have_gone(make, monkeypatch):
    launch(monkeypatch)
    loader = make(shard="auto")
    batches = iter(loader)
    next(batches)
    monkeypatch.delenv("RANK")
    assert len(loader) == 13
    assert (loader.state_dict()["epoch"], loader.state_dict()["offset"]) == (0, 8)
    assert len(labels(loader)) == 13
    next(batches)  # An older iterator goes on, until the loader is closed.
    loader.close()
    with pytest.raises(feedline.Error, match="closed"):
        next(batches)


def test_a_pass_goes_to_the_device_that_is_meant_as_it_begins(monkeypatch):
    current = [0]

    class Tagging(placement.Placement):
        device = None

        def target(self):
            self.device = current[0] if self.device is None else self.device
            return current[0]

        def convert(self, framework, array, type_name):
            return self.device, array.tolist()

    monkeypatch.setattr(placement, "choose", lambda device, framework: Tagging())
    loader = feedline.Loader(range(6), 6, shuffle=True, num_workers=0)
    seen = []
    for current[0] in (1, 1, 2):
        seen += loader
    assert [device for device, _ in seen] == [1, 1, 2]
    assert len({tuple(rows) for _, rows in seen}) == 3


class Strided:
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        info = feedline.worker_info()
        return iter(range(info.rank, self.rows, info.world_size))


def test_a_streams_state_is_refused_once_it_proves_to_be_another_ranks(monkeypatch):
    loader = feedline.Loader(Strided(8), 2, shard="auto", num_workers=0)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    launch(monkeypatch)
    with pytest.raises(ValueError, match="rank"):
        iter(loader)
    assert [batch.tolist() for batch in loader] == [[1, 3], [5, 7]]


def test_a_streams_state_is_saved_and_loaded_whether_or_not_the_ranks_have_started(monkeypatch):
    first, second, alone = (
        feedline.Loader(Strided(8), 2, shard="auto", num_workers=0) for _ in range(3)
    )
    with monkeypatch.context() as launched:
        launch(launched)
        first.load_state_dict(first.state_dict())
        assert next(batches := iter(first)).tolist() == [1, 3]
        state = first.state_dict()
    for loader in (second, alone):
        loader.load_state_dict(state)
        loader.set_epoch(0)
    with pytest.raises(ValueError, match="rank"):
        iter(alone)
    launch(monkeypatch)
    assert [batch.tolist() for batch in second] == [next(batches).tolist()] == [[5, 7]]


class Counting:
    epoch = 3

    def __iter__(self):
        return iter([10 * self.epoch])

    def state_dict(self):
        return {"epoch": self.epoch}

    def load_state_dict(self, state):
        self.epoch = state["epoch"]


def test_a_sampler_is_not_put_back_when_the_ranks_start(monkeypatch):
    loader = feedline.Loader(range(50), None, sampler=Counting(), num_workers=0)
    loader.load_state_dict(loader.state_dict())
    loader.sampler.epoch = 4
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert list(loader) == [40]


def test_a_forked_rank_goes_without_the_metrics_port_that_its_parent_has(tmp_path):
    script = """
    import os, socket, feedline
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    loader = feedline.Loader(range(4), None, shard="auto", num_workers=0, metrics_port=port)
    if os.fork() == 0:
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="2")
        print(list(loader), flush=True)
        os._exit(0)
    os.wait()
    """
    assert output_of(*PLAIN, write(tmp_path, script)) == "[0, 2]"


@pytest.mark.parametrize(
    ("rows", "world_size", "is_told"), [(1, 2, True), (2, 2, False), (0, 1, False)]
)
def test_only_a_rank_whose_stream_is_empty_is_told(monkeypatch, caplog, rows, world_size, is_told):
    launch(monkeypatch, world_size - 1, world_size)
    list(feedline.Loader(Strided(rows), 1, num_workers=0))
    assert ("gave rank 1 of 2 no batch" in caplog.text, bool(caplog.text)) == (is_told, is_told)


def test_a_rank_whose_stream_is_empty_is_told_under_feedline_run(tmp_path):
    script = """
    from torch.utils.data import DataLoader, IterableDataset

    class Rows(IterableDataset):
        def __init__(self, count): self.count = count
        def __iter__(self): return iter(range(self.count))

    print([len(list(DataLoader(Rows(count), num_workers=2))) for count in (1, 0)])
    """
    ran = run(*ROUTED, write(tmp_path, script), RANK="1", WORLD_SIZE="2")
    assert (ran.output, ran.errors.count("gave rank 1 of 2 no batch")) == ("[2, 0]\n", 1)


def test_the_shard_is_logged_with_its_source_when_it_changes(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "feedline")
    loader = feedline.Loader(range(4), shard="auto", num_workers=0)
    list(loader)
    launch(monkeypatch)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    list(loader), list(loader)
    assert caplog.messages == [
        'shard="auto" is rank 0 of 1, since no launcher or process group was found',
        'shard="auto" is rank 1 of 2, from RANK and WORLD_SIZE, with 2 on this host',
    ]


SHARE = """
import json, os, sys
from feedline import _native

def share():
    context = _native.LoaderContext(_native.Options(), False)
    return [context.cpus, context.memory_bytes]
"""


def share_of(ranks):
    context = _native.LoaderContext(_native.Options(), False)
    return [max(context.cpus // ranks, 1), context.memory_bytes // ranks]


SRUN = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1", "SLURM_STEP_TASKS_PER_NODE": "1"}


@pytest.mark.parametrize("variables", [{}, {**SRUN, "SLURM_CPUS_PER_TASK": str(CORES)}])
def test_ranks_count_each_other_on_each_node_as_lightning_starts_them(tmp_path, variables):
    script = (
        SHARE
        + """
import subprocess
if "LOCAL_RANK" in os.environ:
    print(flush=True)
    input()
    print(json.dumps(share()), flush=True)
    input()
else:
    os.environ.update(LOCAL_RANK="0", NODE_RANK="1", WORLD_SIZE="6")
    others = [
        subprocess.Popen(
            [sys.executable, __file__], env={**os.environ, "LOCAL_RANK": rank},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
        )
        for rank in "12"
    ]
    [other.stdout.readline() for other in others]
    [other.stdin.write(b"\\n") for other in others]
    print([share(), *(json.loads(other.stdout.readline()) for other in others)])
    [other.communicate(b"\\n") for other in others]
"""
    )
    printed = output_of(*PLAIN, write(tmp_path, script), **variables)
    assert json.loads(printed) == [share_of(3)] * 3


def test_ranks_of_mp_spawn_count_each_other_once_they_have_a_process_group(tmp_path):
    script = (
        SHARE
        + """
import torch.distributed as dist, torch.multiprocessing as mp
import feedline

class Executors:
    def __len__(self): return 2
    def __getitem__(self, index): return index, feedline.worker_info().num_workers

def main(rank):
    loader = feedline.Loader(Executors(), None, shard="auto")
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    dist.all_gather_object(everyones := [None, None], [share(), *loader])
    dist.barrier()
    if rank == 0:
        print(json.dumps(everyones), flush=True)
    os._exit(0)

if __name__ == "__main__":
    mp.start_processes(main, nprocs=2, start_method="fork")
"""
    )
    half = share_of(2)
    printed = output_of(*PLAIN, write(tmp_path, script))
    assert json.loads(printed) == [[half, [rank, half[0]]] for rank in range(2)]


def test_a_rank_that_is_alone_on_its_host_has_all_of_it(tmp_path):
    script = write(tmp_path, SHARE + "print(share())")
    assert json.loads(output_of(*PLAIN, script, RANK="5", WORLD_SIZE="8")) == share_of(1)


@pytest.mark.parametrize(("shell", "world_size"), [("set -m", 1), ("set +m", 8)])
def test_a_program_typed_at_sruns_shell_is_not_one_of_its_tasks(shell, world_size):
    """With job control, as at a prompt, or without, as in a script that each task runs."""
    slurm = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "4000"}
    code = "import feedline; print(len(feedline.Loader(range(8), shard='auto')))"
    command = ["setsid", "--ctty", "--wait", "bash", "-c", f'{shell}; "$@"; exit', "bash"]
    ours, terminal = pty.openpty()
    with open(ours), open(terminal):
        printed = subprocess.check_output(
            [*command, sys.executable, "-c", code],
            stdin=terminal,
            stderr=terminal,
            env=environment(**slurm),
        )
    assert int(printed) == 8 // world_size


def test_executors_have_every_core_though_openmp_binds_and_they_use_it(tmp_path):
    script = """
    import os, torch, feedline
    torch.ones(500, 500) @ torch.ones(500, 500)

    def cores(_):
        torch.ones(500, 500) @ torch.ones(500, 500)
        return len(os.sched_getaffinity(0)), feedline.worker_info().num_workers

    before = set(os.listdir("/proc/self/task"))
    print(*set(loader := feedline.Loader(range(8), collate_fn=cores)))
    threads = set(os.listdir("/proc/self/task")) - before
    print(*{len(os.sched_getaffinity(int(it))) for it in threads}, len(os.sched_getaffinity(0)))
    """
    bound = {"OMP_PROC_BIND": "spread", "OMP_PLACES": "threads"}
    assert output_of(*PLAIN, write(tmp_path, script), **bound) == f"({CORES}, {CORES})\n{CORES} 1"


def test_executors_keep_within_the_cores_that_a_launcher_gave(tmp_path):
    script = """
    import os
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    import feedline
    print(*set(feedline.Loader(range(4), collate_fn=lambda _: len(os.sched_getaffinity(0)))))
    """
    assert output_of(*PLAIN, write(tmp_path, script), OMP_PROC_BIND="true") == "1"


def test_under_mpirun_a_dataset_knows_its_rank_and_cannot_talk(tmp_path):
    script = """
    from mpi4py import MPI
    import feedline

    comm = MPI.COMM_WORLD

    class Rows:
        def __len__(self): return 2
        def __getitem__(self, index):
            return comm.Barrier() if index else (comm.Get_rank(), MPI.COMM_WORLD.size)

    batches = iter(feedline.Loader(Rows(), None, num_workers=1))
    found = next(batches)
    try:
        next(batches)
    except feedline.Error as error:
        if everyones := comm.gather((*found, "tried to use MPI" in str(error))):
            print(everyones)
    """
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    printed = output_of(*mpirun, *ROUTED, write(tmp_path, script), **with_mpi())
    assert printed == "[(0, 2, True), (1, 2, True)]"
