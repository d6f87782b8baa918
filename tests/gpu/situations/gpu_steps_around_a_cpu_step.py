"""Under Lightning, the audio example's batches go to the GPU, to the CPU and back again."""

import sys
from pathlib import Path

import lightning
import torch
from _scene import Watch, options
from lightning.pytorch.plugins.environments import LightningEnvironment

import feedline

sys.path.append(str(Path(__file__).parents[3] / "examples"))
from audio_stages import RATE, Pitch, level, spectrum, tone, trim

BATCH_SIZE, BATCHES, EPOCHS = 8, 32, 2
DEVICE = "cpu" if options.rehearse else "cuda"
TONES = [tone(number, RATE) for number in range(BATCHES * BATCH_SIZE)]  # The host may lack PyAV.


def pad(samples):
    clips = [torch.from_numpy(clip) for clip, _ in samples]
    audio = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    return {"audio": audio, "label": torch.tensor([label for _, label in samples])}


def moved(batch, device):
    return {name: tensor.to(device) for name, tensor in batch.items()}


def in_turn(samples):
    return spectrum(moved(trim(moved(level(moved(pad(samples), DEVICE)), "cpu")), DEVICE))


def only_on(kind, step):
    def checked(batch):
        device = batch["audio"].device
        assert device.type == kind, f"{step.__name__} ran on {device}"
        return step(batch)

    return checked


class Checked(Pitch):
    def train_dataloader(self):
        if options.without_feedline:
            return torch.utils.data.DataLoader(TONES, BATCH_SIZE, num_workers=2, collate_fn=in_turn)
        stages = [
            feedline.on_device(only_on(DEVICE, level)),
            feedline.on_workers(only_on("cpu", trim)),
            feedline.on_device(only_on(DEVICE, spectrum)),
        ]
        return feedline.torch.DataLoader(
            TONES,
            BATCH_SIZE,
            num_workers=2,
            collate_fn=pad,
            device=self.device,
            stages=stages,
        )

    def training_step(self, batch):
        batches.append(batch)  # They are compared later, since that would wait for the GPU.
        if self.global_step % 8 == 0:
            watch.look()
        return super().training_step(batch)


if __name__ == "__main__":
    starts = range(0, BATCHES * BATCH_SIZE, BATCH_SIZE)
    expected = [in_turn(TONES[start : start + BATCH_SIZE]) for start in starts]
    watch, batches = Watch(), []
    trainer = lightning.Trainer(
        accelerator=DEVICE,
        devices=1,
        max_epochs=EPOCHS,
        plugins=[LightningEnvironment()],  # Or it looks for a cluster, and starts MPI to do so.
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Checked({}))

    torch.testing.assert_close(batches, EPOCHS * expected)
    watch.conclude()
