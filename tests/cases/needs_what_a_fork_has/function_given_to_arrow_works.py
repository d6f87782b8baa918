"""A dataset calls a compute function that the script has given to Arrow."""

import pyarrow as pa
import pyarrow.compute as pc
from torch.utils.data import DataLoader


def collate(rows):
    return pc.call_function("double", [pa.array(rows)]).to_pylist()


if __name__ == "__main__":
    about = {"summary": "double", "description": "Twice the values."}
    pc.register_scalar_function(
        lambda _, values: pc.multiply(values, 2), "double", about, {"x": pa.int64()}, pa.int64()
    )
    assert list(DataLoader(range(4), 2, num_workers=2, collate_fn=collate)) == [[0, 2], [4, 6]]
    print("ok")
