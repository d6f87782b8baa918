"""On two ranks, the audio example equals its steps done in turn, though helpers are killed."""

import sys
from pathlib import Path

import lightning
import torch

from processes import eventually, helpers

sys.path.append(str(Path(__file__).parents[3] / "examples"))
from audio_stages import Pitch, Tones, as_list, level, spectrum, trim_and_pad


class Checked(Pitch):
    def on_train_epoch_start(self):
        self.order = iter(self.trainer.train_dataloader.batch_sampler)

    def training_step(self, batch):
        clips = level(as_list([Tones()[index] for index in next(self.order)]))
        padded = trim_and_pad(clips)
        assert padded[1].tolist() != [len(clip) for clip in clips[0]]
        torch.testing.assert_close(tuple(batch), spectrum(padded), rtol=0, atol=0)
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
trainer.fit(Checked())
assert trainer.global_step == 32
print("ok")
