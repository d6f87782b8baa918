"""Trains a tiny language model on a mixture, and resumes on any number of ranks.

    torchrun --standalone --nproc-per-node 4 train_language_model.py run --stop 30
    torchrun --standalone --nproc-per-node 3 train_language_model.py run

It prints the losses of a run that had never stopped. It makes up its own data, in the folder.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn

import feedline
from feedline import sources

VOCABULARY, EOS, LENGTH, WIDTH, GLOBAL_BATCH = 64, 0, 32, 32, 24

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("folder", type=Path, help="for the data and the checkpoint")
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--stop", type=int, help="the step at which to save and exit")
parser.add_argument("--weights", type=float, nargs=3, default=[0.6, 0.3, 0.1])
arguments = parser.parse_args()


def documents(stride: int, count: int) -> list[list[int]]:
    """Each counts up by `stride` from somewhere, and ends with EOS."""
    draws = np.random.default_rng(stride)
    starts, lengths = draws.integers(0, VOCABULARY, count), draws.integers(4, LENGTH, count)
    return [
        [*(1 + (start + stride * np.arange(length)) % (VOCABULARY - 1)).tolist(), EOS]
        for start, length in zip(starts, lengths, strict=True)
    ]


def make_mixture() -> feedline.Mix:
    """Two token files, and examples that are packed whole."""
    paths = [arguments.folder / f"{name}.npy" for name in ("web", "code")]
    if distributed.get_rank() == 0 and not paths[-1].exists():
        arguments.folder.mkdir(parents=True, exist_ok=True)
        for stride, path in enumerate(paths, 1):
            np.save(path, np.concatenate(documents(stride, 2000)).astype(np.uint16))
    distributed.barrier()
    chats = [{"input_ids": tokens} for tokens in documents(3, 200)]
    lengths = [len(chat["input_ids"]) for chat in chats]
    parts = [
        *(sources.Tokens(path, LENGTH, eos=EOS, style="documents") for path in paths),
        feedline.Pack(chats, LENGTH, lengths=lengths, style="documents"),
    ]
    return feedline.Mix(parts, arguments.weights)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, batch: dict[str, torch.Tensor]) -> Any:
        segments = batch["segment_ids"]
        # A token attends to the earlier ones of its own document.
        is_seen = (segments[:, :, None] == segments[:, None, :]).tril()
        hidden = self.tokens(batch["input_ids"]) + self.positions(batch["position_ids"])
        return self.head(self.layer(hidden, src_mask=~is_seen))


def train() -> None:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    if GLOBAL_BATCH % ranks:
        parser.error(f"the ranks must divide the global batch of {GLOBAL_BATCH}")
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    loader = feedline.Loader(
        make_mixture(),
        GLOBAL_BATCH // ranks,
        shuffle=True,
        drop_last=True,
        shard="auto",
        framework="torch",
    )
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint, done = arguments.folder / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        done = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        if rank == 0:
            print(f"resumed at step {done} on {ranks} ranks")

    batches = itertools.chain.from_iterable(itertools.repeat(loader))  # Epoch after epoch.
    for step, batch in zip(range(done + 1, arguments.steps + 1), batches, strict=False):
        # Ranks have different numbers of targets, so the mean is taken over the global batch.
        distributed.all_reduce(count := (batch["targets"] != -100).sum())
        logits, targets = model(batch).flatten(0, 1), batch["targets"].flatten()
        loss = nn.functional.cross_entropy(logits, targets, reduction="sum") / count
        optimizer.zero_grad()
        torch.autograd.backward(loss * ranks)
        optimizer.step()
        distributed.all_reduce(total := loss.detach())
        if rank == 0 and step % 10 == 1:
            print(f"step {step}: loss {total.item():.4f}")
        if step == arguments.stop:
            if rank == 0:  # One rank's state serves all.
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save({"step": step, **states}, checkpoint)
            break
    loader.close()


distributed.init_process_group("gloo")
train()
distributed.destroy_process_group()
