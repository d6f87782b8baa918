"""A package's pluggy hooks and traitlets singleton, configured by the script, hold in a stream."""

import sys
import tempfile
from pathlib import Path

from torch.utils.data import DataLoader
from traitlets.config import Config

MODULE = """
import pluggy, traitlets
from torch.utils.data import IterableDataset
from traitlets.config import SingletonConfigurable

hookspec, hookimpl = pluggy.HookspecMarker("lab"), pluggy.HookimplMarker("lab")

class Spec:
    @hookspec
    def features(self, value):
        pass

class Builtin:
    @hookimpl
    def features(self, value):
        return value

manager = pluggy.PluginManager("lab")
manager.add_hookspecs(Spec)
manager.register(Builtin(), "builtin")

class Options(SingletonConfigurable):
    count = traitlets.Int(1).tag(config=True)

class Stream(IterableDataset):
    def __iter__(self):
        for value in range(Options.instance().count):
            yield manager.hook.features(value=value)
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lab_plugins.py").write_text(MODULE)
        sys.path.insert(0, folder)
        import lab_plugins as lab

        class Squares:
            @lab.hookimpl
            def features(self, value):
                return value**2

        lab.Options.instance(config=Config({"Options": {"count": 3}}))
        lab.manager.register(Squares())
        loader = DataLoader(lab.Stream(), batch_size=None, num_workers=1)
        assert (seen := list(loader)) == [[0, 0], [1, 1], [4, 2]], seen
        lab.manager.unregister(name="builtin")
        lab.Options.instance().count = 2
        assert (seen := list(loader)) == [[0], [1]], seen
    print("ok")
