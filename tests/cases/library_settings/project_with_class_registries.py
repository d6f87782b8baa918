"""A package's metaclass, subclass, ABC and dispatch registries hold what the script added."""

import collections.abc
import fractions
import sys
import tempfile
from pathlib import Path

from torch.utils.data import DataLoader

MODULE = """
import abc, collections.abc, dataclasses, functools, itertools, weakref

class Numbered(type):
    ids = itertools.count()
    live = weakref.WeakValueDictionary()
    def __init__(cls, name, *args, **kwargs):
        super().__init__(name, *args)
        if name in Numbered.live:
            raise ValueError(f"{name} is registered twice")
        cls.id = next(Numbered.ids)
        Numbered.live[name] = cls

class Task(metaclass=Numbered):
    pass

class Step:
    steps = {}
    def __init_subclass__(cls, /, name, **kwargs):
        super().__init_subclass__(**kwargs)
        assert name not in Step.steps, name
        Step.steps[name] = cls

@dataclasses.dataclass(slots=True, frozen=True)
class Defaults:
    scale: int = 2

class Numeric(abc.ABC):
    pass

@functools.singledispatch
def encode(value):
    return "unknown"

class Rows:
    def __init__(self, value):
        self.value = value
    def __len__(self):
        return 2
    def __getitem__(self, index):
        return {
            "ids": {name: it.id for name, it in Numbered.live.items()},
            "subclasses": [it.__name__ for it in Task.__subclasses__()],
            "steps": {name: it()(Defaults().scale) for name, it in Step.steps.items()},
            "virtual": isinstance(self.value, Numeric),
            "sequence": isinstance(self, collections.abc.Sequence),
            "encoded": encode(self.value),
        }
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lab_registry.py").write_text(MODULE)
        sys.path.insert(0, folder)
        import lab_registry as lab

        class Segment(lab.Task):
            pass

        class Detect(lab.Task):
            pass

        class Square(lab.Step, name="square"):
            def __call__(self, value):
                return value**2

        lab.Numeric.register(fractions.Fraction)
        collections.abc.Sequence.register(lab.Rows)
        lab.encode.register(lab.Numeric, float)
        rows = lab.Rows(fractions.Fraction(1, 4))
        seen = list(DataLoader(rows, batch_size=None, num_workers=2, collate_fn=dict))
    assert seen == [rows[0], rows[1]], (seen[0], rows[0])
    print("ok")
