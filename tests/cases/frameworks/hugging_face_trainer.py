"""The Trainer makes a loader of its own. It sees each sample once an epoch, and resumes."""

import torch
import transformers
from rows import SIZE, Rows


class Model(torch.nn.Linear):
    def forward(self, index, noise):
        self.seen.append(index.tolist())
        return {"loss": super().forward(noise).sum()}


def train(checkpoint):
    arguments = transformers.TrainingArguments(
        ".",
        use_cpu=True,
        num_train_epochs=2,
        per_device_train_batch_size=6,
        dataloader_num_workers=2,
        save_steps=5,
        report_to=[],
        disable_tqdm=True,
    )
    model = Model(1, 1)
    model.seen = []
    transformers.Trainer(model, arguments, train_dataset=Rows()).train(checkpoint)
    return model.seen


seen = train(None)
for epoch in (seen[:4], seen[4:]):
    assert sorted(index for batch in epoch for index in batch) == list(range(SIZE))
assert seen[:4] != seen[4:]
assert train("checkpoint-5") == seen[5:]
print("ok")
