"""Trains on recordings of different lengths, which go from the device to the CPU and back first.

It needs `pip install "feedline[media]" lightning`.
"""

import argparse
import tempfile
import wave
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import feedline
from feedline import decode, sources

RATE, PITCHES = 8000, (220, 440, 880, 1760)
Batch = dict[str, torch.Tensor]


def tone(number: int, rate: int) -> tuple[NDArray[np.float32], int]:
    """A tone between two silences, all of random lengths, and its label."""
    draws, label = np.random.default_rng(number), number % len(PITCHES)
    times = np.arange(draws.integers(rate // 4, rate)) / rate
    sound = draws.uniform(0.05, 0.9) * np.sin(2 * np.pi * PITCHES[label] * times)
    clip = np.pad(sound, draws.integers(rate // 4, size=2))
    return np.asarray(clip + draws.normal(0, 1e-4, len(clip)), np.float32), label


def record(folder: Path) -> dict[str, list[Any]]:
    """Stands for your recordings and their manifest. They have several sample rates."""
    manifest: dict[str, list[Any]] = {"path": [], "seconds": [], "label": []}
    for number in range(256):
        path, rate = folder / f"{number}.wav", (16000, 22050, 44100)[number % 3]
        clip, label = tone(number, rate)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((clip * 32767).astype("<i2").tobytes())
        for column, value in zip(manifest.values(), (path, len(clip) / rate, label), strict=True):
            column.append(value)
    return manifest


def level(batch: Batch) -> Batch:
    return batch | {"audio": batch["audio"] / batch["audio"].abs().amax(1, keepdim=True)}


def trim(batch: Batch) -> Batch:
    clips = []
    for clip in batch["audio"]:
        loud = np.flatnonzero(np.abs(clip.numpy()) > 0.1)
        clips.append(clip[loud[0] : loud[-1] + 1])
    audio = nn.utils.rnn.pad_sequence(clips, batch_first=True)
    return batch | {"audio": audio, "audio_length": torch.tensor([len(clip) for clip in clips])}


def spectrum(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    window = torch.hann_window(128, device=batch["audio"].device)
    frames = torch.stft(batch["audio"], 128, window=window, return_complex=True).abs()
    return frames.sum(-1) / batch["audio_length"][:, None], batch["label"]


class Pitch(lightning.LightningModule):
    def __init__(self, manifest: dict[str, list[Any]]) -> None:
        super().__init__()
        self.manifest = manifest
        self.layer = nn.Linear(65, len(PITCHES))

    def train_dataloader(self) -> feedline.Loader:
        fields = {"audio": decode.Audio("path", RATE), "label": decode.Int("label")}
        stages = [
            feedline.on_device(level),
            feedline.on_workers(trim),
            feedline.on_device(spectrum),
        ]
        return feedline.Loader(
            sources.Table(self.manifest, fields),
            shuffle=True,
            shard="auto",
            lengths=self.manifest["seconds"],
            max_padded=8,  # Seconds of sound in a batch, with its padding.
            num_workers=2,
            device=self.device,
            stages=stages,
        )

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        spectra, labels = batch
        loss = nn.functional.cross_entropy(self.layer(spectra), labels)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=len(labels))
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1, help="GPUs, or else processes on the CPU")
    trainer = lightning.Trainer(
        devices=parser.parse_args().devices, max_epochs=3, logger=False, enable_checkpointing=False
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer.fit(Pitch(record(Path(folder))))
    trainer.print(f"loss {trainer.callback_metrics['loss']:.3f}")
