"""Classes and switches given to transformers and datasets hold in workers."""

import datasets
import transformers
from torch.utils.data import DataLoader, Dataset
from transformers import AutoConfig, PretrainedConfig


class LabConfig(PretrainedConfig):
    model_type = "lab"
    window = 7


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return {
            "window": AutoConfig.for_model("lab").window,
            "caching": datasets.is_caching_enabled(),
            "bars": datasets.is_progress_bar_enabled(),
            "memory": datasets.config.IN_MEMORY_MAX_SIZE,
            "verbosity": (transformers.logging.get_verbosity(), datasets.logging.get_verbosity()),
            "row": datasets.Dataset.from_dict({"a": [1]}).map(lambda row: {"b": 2})[0],
        }


if __name__ == "__main__":
    AutoConfig.register("lab", LabConfig)
    datasets.disable_caching()
    datasets.disable_progress_bars()
    datasets.config.IN_MEMORY_MAX_SIZE = 1 << 20
    transformers.logging.set_verbosity_error()
    datasets.logging.set_verbosity_error()
    seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
    wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
