"""Trainers and launchers that rebuild a loader or start more ranks."""

import contextlib
import re
from pathlib import Path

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
@pytest.mark.parametrize("loader", ["own", "drop-in"])
def test_the_audio_examples_stages_hold_on_two_ranks_through_kills(alone, loader):
    printed = output_of(*alone, *PLAIN, CASES / "frameworks/audio_ranks.py", loader)
    assert printed.replace("\n", "").endswith("okok")  # The ranks' lines may interleave.


@needs_namespaces
def test_the_language_example_resumes_on_other_ranks_as_if_it_had_not_stopped(alone, tmp_path):
    def losses(ranks, folder, *flags):
        script = Path(__file__).parents[2] / "examples/train_language_model.py"
        launcher = *TORCHRUN, f"--nproc-per-node={ranks}"
        printed = output_of(*alone, *PLAIN, *launcher, script, tmp_path / folder, *flags)
        return [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", printed)]

    stopped, resumed, unbroken = losses(3, "a", "--stop=30"), losses(2, "a"), losses(1, "b")
    assert stopped + resumed == pytest.approx(unbroken, abs=1e-3)
    assert unbroken[-1] < 0.3 * unbroken[0]


def test_lightning_runs_a_loaders_epochs_in_order_through_checkpoints(tmp_path):
    source = """
        import collections, sys
        import lightning, torch, feedline

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(1))
                self.seen = collections.defaultdict(list)

            def training_step(self, batch, _):
                self.seen[self.current_epoch] += batch.tolist()
                return self.weight.sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        def loader(dataset):
            return feedline.Loader(dataset, 5, shuffle=True, num_workers=1, framework="torch")

        def fit(dataset, resume=None, **limits):
            quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
            saver = lightning.pytorch.callbacks.ModelCheckpoint(sys.argv[1])
            trainer = lightning.Trainer(accelerator="cpu", callbacks=[saver], **quiet, **limits)
            trainer.fit(model := Model(), loader(dataset), ckpt_path=resume)
            return sum(model.seen.values(), []), saver.best_model_path

        for dataset in (range(20), feedline.Mix([range(90), range(100, 130)], [3, 1], size=20)):
            plain = loader(dataset)
            expected = [it for _ in range(4) for batch in plain for it in batch.tolist()]
            for first, rest in (({"max_epochs": 2}, {"max_epochs": 4}),
                                ({"max_steps": 6}, {"max_steps": 16})):
                before, checkpoint = fit(dataset, **first)
                after, _ = fit(dataset, checkpoint, **rest)
                assert before + after == expected, first
        print("ok")
    """
    assert output_of(*PLAIN, write(tmp_path, source), tmp_path / "saved").endswith("ok")


def test_the_hugging_face_trainers_own_loader_is_routed():
    assert output_of(*ROUTED, CASES / "frameworks/hugging_face_trainer.py", TORCHS).endswith("ok")


def test_keras_reads_in_its_own_order_and_rebuilds_a_loader():
    assert output_of(*ROUTED, CASES / "frameworks/keras_loaders.py", OURS) == "ok"
