"""On two ranks, the audio example equals its steps done in turn, though helpers are killed.

With the argument "drop-in", torch's kind of loader takes the place of the example's.
"""

import sys
import tempfile
from pathlib import Path

import lightning
import torch

import feedline
from feedline.torch import DataLoader
from processes import eventually, helpers

sys.path.append(str(Path(__file__).parents[3] / "examples"))
from audio_stages import Pitch, level, record, spectrum, trim

IS_DROP_IN = "drop-in" in sys.argv


class Checked(Pitch):
    samples = 0

    def train_dataloader(self):
        own = super().train_dataloader()
        self.source = source = own.dataset
        if not IS_DROP_IN:
            return own
        stages = [
            feedline.on_device(level),
            feedline.on_workers(trim),
            feedline.on_device(spectrum),
        ]
        options = {"collate_fn": source.collate_fn, "device": self.device, "stages": stages}
        return DataLoader(source, 8, shuffle=True, num_workers=2, **options)

    def on_train_epoch_start(self):
        if IS_DROP_IN:
            self.order = iter(self.trainer.train_dataloader.batch_sampler)
            return
        options = {"lengths": self.manifest["seconds"], "max_padded": 8, "num_workers": 0}
        order = feedline.Loader(range(256), shuffle=True, shard=(self.global_rank, 2), **options)
        order.set_epoch(self.current_epoch)
        self.order = iter(order)

    def training_step(self, batch):
        clips = level(self.source.collate_fn([self.source[index] for index in next(self.order)]))
        trimmed = trim(clips)
        assert trimmed["audio_length"].tolist() != clips["audio_length"].tolist()
        torch.testing.assert_close(tuple(batch), spectrum(trimmed), rtol=0, atol=0)
        self.samples += len(batch[1])
        if self.global_rank and (role := {3: "exec", 20: "worker"}.get(self.global_step)):
            for helper in eventually(lambda: helpers(role)):
                helper.kill()
        return super().training_step(batch)


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    max_epochs=2,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
with tempfile.TemporaryDirectory() as folder:
    trainer.fit(model := Checked(record(Path(folder))))
assert trainer.global_step > 20
assert trainer.strategy.reduce(torch.tensor(model.samples), reduce_op="sum") == 2 * 256
print("ok")
