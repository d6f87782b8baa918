"""Parsed absl flags, a flagsaver, click's context and OpenTelemetry baggage hold in workers."""

import click
from absl import flags
from absl.testing import flagsaver
from opentelemetry import baggage, context
from torch.utils.data import DataLoader, Dataset

SIZE = flags.DEFINE_integer("size", 1, "The crop's size.")
flags.DEFINE_enum("split", "train", ["train", "test"], "The split.")
flags.DEFINE_list("columns", [], "The columns.")
flags.register_validator("size", lambda value: value > 0)


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return {
            "size": SIZE.value,
            "split": flags.FLAGS.split,
            "columns": flags.FLAGS.columns,
            "click": getattr(click.get_current_context(silent=True), "obj", None),
            "baggage": baggage.get_baggage("run"),
        }


if __name__ == "__main__":
    flags.FLAGS(["train", "--size=8", "--columns=a,b"])
    context.attach(baggage.set_baggage("run", "first"))
    with flagsaver.flagsaver(split="test"), click.Context(click.Command("train"), obj={"scale": 2}):
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
