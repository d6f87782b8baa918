"""A package's generic pydantic models, enums and settings read at import hold in workers."""

import os
import sys
import tempfile
from pathlib import Path

from torch.utils.data import DataLoader

MODULE = """
import enum, functools, os
from typing import Annotated, Generic, TypeVar
from pydantic import AfterValidator, BaseModel, PrivateAttr, TypeAdapter, create_model

T = TypeVar("T")

class Split(enum.StrEnum):
    TRAIN = "train"
    TEST = "test"

class Settings(BaseModel, validate_assignment=True):
    scale: int
    split: Split = Split.TRAIN
    _offset: int = PrivateAttr(0)

@functools.cache
def settings():
    return Settings(scale=os.environ.pop("LAB_SCALE"))

Scaled = Annotated[int, AfterValidator(lambda it: it * settings().scale + settings()._offset)]
ADAPTER = TypeAdapter(list[Scaled])
settings()

class Sample(BaseModel, Generic[T]):
    value: T
    split: Split

IntSample = Sample[int]

class Rows:
    def __init__(self, **fields):
        self.extra = create_model("Extra", __base__=Sample[int], **fields)
    def __len__(self):
        return 2
    def __getitem__(self, index):
        [value] = ADAPTER.validate_python([index])
        row = {"value": value, "split": settings().split}
        return Sample[int](**row), self.extra(**row).model_dump_json()
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lab_models.py").write_text(MODULE)
        sys.path.insert(0, folder)
        os.environ["LAB_SCALE"] = "3"
        import lab_models

        lab_models.settings().split = "test"
        lab_models.settings()._offset = 10
        rows = lab_models.Rows(weight=(float, 0.5))
        seen = list(DataLoader(rows, batch_size=None, num_workers=2, collate_fn=tuple))
        wanted = [rows[0], rows[1]]
    assert seen == wanted, (seen, wanted)
    print("ok")
