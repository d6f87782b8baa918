"""Options, accessors and extension types registered with pandas hold in workers."""

import pandas as pd
from torch.utils.data import DataLoader, Dataset


@pd.api.extensions.register_dataframe_accessor("geo")
class Geo:
    def __init__(self, frame):
        self.frame = frame

    @property
    def centre(self):
        return float(self.frame["x"].mean())


@pd.api.extensions.register_extension_dtype
class Celsius(pd.api.extensions.ExtensionDtype):
    name = "celsius"
    type = float


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        frame = pd.DataFrame({"x": [1 / 3, 2000.0], "text": ["a" * 30, None]})
        return {
            "centre": frame.geo.centre,
            "table": str(frame),
            "strings": str(frame["text"].dtype),
            "dtype": pd.api.types.pandas_dtype("celsius").name,
            "storage": pd.StringDtype().storage,
        }


if __name__ == "__main__":
    pd.options.display.float_format = "{:,.1f}".format
    pd.set_option("future.infer_string", False)
    with pd.option_context("display.max_colwidth", 8, "mode.string_storage", "python"):
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
