"""Trains on clips of different lengths, which go from the device to the CPU and back first."""

import argparse
from typing import Any

import lightning
import numpy as np
import torch
from torch import nn

import feedline
from feedline.torch import DataLoader

RATE, PITCHES = 8000, (220, 440, 880, 1760)
Ragged = tuple[list[torch.Tensor], torch.Tensor]
Padded = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Tones(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    """Stands for a folder of recordings: a tone between two silences, all of random lengths."""

    def __len__(self) -> int:
        return 256

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        draws, label = np.random.default_rng(index), index % len(PITCHES)
        times = np.arange(draws.integers(RATE // 4, RATE)) / RATE
        tone = draws.uniform(0.05, 1) * np.sin(2 * np.pi * PITCHES[label] * times)
        clip = np.pad(tone, draws.integers(RATE // 4, size=2))
        return torch.tensor(clip + draws.normal(0, 1e-4, len(clip)), dtype=torch.float32), label


def as_list(samples: list[tuple[torch.Tensor, int]]) -> Ragged:
    return [clip for clip, _ in samples], torch.tensor([label for _, label in samples])


def level(batch: Ragged) -> Ragged:
    clips, labels = batch
    return [clip / clip.abs().max() for clip in clips], labels


def trim_and_pad(batch: Ragged) -> Padded:
    clips = []
    for clip in batch[0]:
        loud = np.flatnonzero(np.abs(clip.numpy()) > 0.1)
        clips.append(clip[loud[0] : loud[-1] + 1])
    lengths = torch.tensor([len(clip) for clip in clips])
    return nn.utils.rnn.pad_sequence(clips, batch_first=True), lengths, batch[1]


def spectrum(batch: Padded) -> tuple[torch.Tensor, torch.Tensor]:
    clips, lengths, labels = batch
    window = torch.hann_window(128, device=clips.device)
    frames = torch.stft(clips, 128, window=window, return_complex=True).abs()
    return frames.sum(-1) / lengths[:, None], labels


class Pitch(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(65, len(PITCHES))

    def train_dataloader(self) -> DataLoader[Any]:
        stages = [
            feedline.on_device(level),
            feedline.on_workers(trim_and_pad),
            feedline.on_device(spectrum),
        ]
        return DataLoader(
            Tones(),
            8,
            shuffle=True,
            num_workers=2,
            collate_fn=as_list,
            device=self.device,
            stages=stages,
        )

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        loss = nn.functional.cross_entropy(self.layer(batch[0]), batch[1])
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1, help="GPUs, or else processes on the CPU")
    trainer = lightning.Trainer(
        devices=parser.parse_args().devices, max_epochs=3, logger=False, enable_checkpointing=False
    )
    trainer.fit(Pitch())
    trainer.print(f"loss {trainer.callback_metrics['loss']:.3f}")
