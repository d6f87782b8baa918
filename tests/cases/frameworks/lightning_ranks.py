"""Two ranks see each sample once an epoch, and go on from a checkpoint. It prints the order."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from rows import Loader, check_epochs, gathered, make_loader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.seen = []

    def training_step(self, batch, _):
        self.seen.append(batch["index"].tolist())
        return self.layer(batch["noise"]).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(checkpoint, callbacks):
    lightning.seed_everything(1, workers=True)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=3,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=bool(callbacks),
        callbacks=callbacks,
    )
    trainer.fit(model := Model(), make_loader(), ckpt_path=checkpoint)
    return model.seen


seen = fit(None, [ModelCheckpoint(".", "{step}", save_top_k=-1, every_n_train_steps=2)])
check_epochs([seen[:4], seen[4:8], seen[8:]])
# Only a loader with a state goes on in mid-epoch.
step = 2 if hasattr(Loader, "state_dict") else 4
resumed = fit(f"step={step}.ckpt", [])
assert len(resumed) == 12 - step
check_epochs([resumed[-8:-4], resumed[-4:]])
orders = gathered([seen, resumed])
if torch.distributed.get_rank() == 0:
    print(orders)
