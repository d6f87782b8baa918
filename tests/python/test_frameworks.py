"""Trainers and launchers that rebuild a loader or start more ranks."""

import contextlib

import pytest

from hosts import Host, needs_namespaces
from scripts import CASES, PLAIN, ROUTED, output_of, run, write

TORCHS = "torch.utils.data.DataLoader"
STATEFUL = "torchdata.stateful_dataloader.StatefulDataLoader"
OURS = "feedline.torch.DataLoader"
TORCHRUN = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"


@pytest.fixture
def alone():
    """torch.distributed listens on every address, so ranks get a network with only loopback."""
    with contextlib.ExitStack() as stack:
        yield Host(stack).prefix


@needs_namespaces
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("loader", "ways"),
    [(TORCHS, [(ROUTED, TORCHS), (PLAIN, OURS)]), (STATEFUL, [(ROUTED, STATEFUL)])],
    ids=["plain", "stateful"],
)
def test_lightnings_own_launcher_gives_the_orders_of_torchs_workers(alone, loader, ways):
    script = CASES / "frameworks/lightning_ranks.py"
    forked = run(*alone, *PLAIN, script, loader)
    assert forked.output.startswith("[[[["), forked.errors
    for way, name in ways:
        assert output_of(*alone, *way, script, name) == forked.output.strip()


@needs_namespaces
@pytest.mark.parametrize(
    ("way", "loader"),
    [(ROUTED, TORCHS), (ROUTED, STATEFUL), (PLAIN, OURS)],
    ids=["run", "stateful", "class"],
)
def test_accelerate_runs_under_torchrun(alone, way, loader):
    script = CASES / "frameworks/accelerate_ranks.py"
    assert output_of(*alone, *way, *TORCHRUN, script, loader).count("ok") == 2


def test_accelerates_own_launcher_passes_the_patch_on(tmp_path):
    source = """
        from torch.utils.data import DataLoader
        print([int(row) for row in DataLoader(range(3), num_workers=1)])
    """
    launch = "-m", "accelerate.commands.launch", "--cpu"
    assert output_of(*ROUTED, *launch, write(tmp_path, source)) == "[0, 1, 2]"


@needs_namespaces
def test_the_audio_examples_stages_hold_on_two_ranks_through_kills(alone):
    printed = output_of(*alone, *PLAIN, CASES / "frameworks/audio_ranks.py")
    assert printed.replace("\n", "").endswith("okok")  # The ranks' lines may interleave.


def test_the_hugging_face_trainers_own_loader_is_routed():
    assert output_of(*ROUTED, CASES / "frameworks/hugging_face_trainer.py", TORCHS).endswith("ok")


def test_keras_reads_in_its_own_order_and_rebuilds_a_loader():
    assert output_of(*ROUTED, CASES / "frameworks/keras_loaders.py", OURS) == "ok"
