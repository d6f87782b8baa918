"""Writes random training scripts, and compares what they print with and without feedline.

To run it at length: ./dev run python tests/python/grammar.py FIRST_SEED LAST_SEED
"""

import random
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

from scripts import PLAIN, ROUTED, run

HOMES = ("script", "project", "library")
IMPORTS = """\
import collections, contextvars, decimal, enum, functools, itertools, os, random, signal, sys
import numpy as np, torch
from torch.utils import data
"""
SCRIPT_START = """
import pathlib, warnings
sys.path.append(str(pathlib.Path(__file__).parent / "site-packages"))
import library, project
warnings.simplefilter("ignore")

def show(value):
    if isinstance(value, (torch.Tensor, np.ndarray)):
        return f"{type(value).__name__}({value.dtype}, {value.tolist()})"
    if isinstance(value, dict):
        return type(value).__name__ + str({key: show(item) for key, item in value.items()})
    if isinstance(value, (list, tuple)):
        return type(value).__name__ + str([show(item) for item in value])
    return repr(value)

def batches(iterator):
    for _ in range(40):
        try:
            yield show(next(iterator))
        except StopIteration:
            return
        except LookupError as error:
            yield type(error).__name__
"""

# How to make one, and how to draw from it.
GENERATORS = (
    ("random.Random({seed})", "{it}.random()"),
    ("np.random.RandomState({seed})", "{it}.randn()"),
    ("np.random.default_rng({seed})", "{it}.random()"),
    ("torch.Generator().manual_seed({seed})", "torch.rand(1, generator={it}).item()"),
)
# What a module defines, what a sample reads of it, and how the trainer changes it. `@` stands for
# the module, `#` for a number that makes the names unique, and `$` for a new value.
STATES = (
    ("SCALE# = 1", "@SCALE#", "@SCALE# = $"),
    ("CONFIG# = {'a': {'b': [1]}}", "sum(@CONFIG#['a']['b'])", "@CONFIG#['a']['b'].append($)"),
    ("class Options#:\n size = 1", "@Options#.size", "@Options#.size = $"),
    ("class Late#: pass", "getattr(@Late#, 'size', 0)", "@Late#.size = $"),
    ("class One#:\n __slots__ = ['v']\nONE# = One#(); ONE#.v = 1", "@ONE#.v", "@ONE#.v = $"),
    ("def f#(x): return x", "@f#(2)", "@f# = (lambda old: lambda x: old(x) + $)(@f#)"),
    ("def d#(x=1): return x", "@d#()", "@d#.__defaults__ = ($,)"),
    ("@functools.cache\ndef c#(): return {'n': 1}", "@c#()['n']", "@c#()['n'] = $"),
    ("V# = contextvars.ContextVar('v', default=1)", "@V#.get()", "@V#.set($)"),
    ("R# = {}", "sum(f() for f in @R#.values())", "@R#[$] = lambda: $"),
    ("T# = np.zeros(3)", "@T#.sum()", "@T#[1] += $"),
    ("S# = set('abc')", "ord(next(iter(@S#))[0])", "@S#.pop(); @S#.add(f'{$}')"),
    ("E# = enum.Enum('E#', 'a b c'); M# = E#.a", "@M#.value", "@M# = @E#($ % 3 + 1)"),
    ("N# = itertools.count()", "next(@N#)", "next(@N#)"),
    (
        "def make#():\n seen = {}\n return lambda key: seen.setdefault(key, len(seen))\n"
        "label# = make#()",
        "@label#(i % 3)",
        "@label#($)",
    ),
    ("", "int(os.environ.get('SETTING#', 0))", "os.environ['SETTING#'] = '$'"),
    ("", "float(decimal.Decimal(1) / 3)", "decimal.getcontext().prec = $ % 9 + 1"),
)
TERMS = (
    "random.random()",
    "random.gauss(0, 1)",
    "np.random.rand()",
    "torch.rand(1).item()",
    "torch.initial_seed() % 1000",
    "data.get_worker_info().id",
    "data.get_worker_info().seed % 1000",
    "hash(str(i)) % 1000",
    "self.epoch",
    "next(self.calls)",
    "self.lazy[i % 5]",
    "[1][i == 4]",
)
SHAPES = (
    "torch.tensor(values, dtype=torch.float64)",
    "np.array(values, np.float32)",
    "tuple(values)",
    "{'x': np.array(values), 'name': f'row {i}'}",
    "collections.OrderedDict(x=[torch.tensor(values)], y=i)",
)
BODIES = {
    "map": "def __getitem__(self, i): return self.sample(i)",
    "bulk": "def __getitem__(self, i): return self.sample(i)\n"
    "def __getitems__(self, keys): return [self.sample(i) for i in reversed(keys)]",
    "split": "def __iter__(self):\n info = data.get_worker_info()\n"
    " return map(self.sample, range(info.id, len(self), info.num_workers))",
    "uneven": "def __iter__(self):\n"
    " for i in range(len(self) // (1 + data.get_worker_info().id)): yield self.sample(i)",
}
SAMPLERS = (
    "shuffle=False",
    "shuffle=True",
    "shuffle=True, generator=torch.Generator().manual_seed(#)",
    "sampler=data.RandomSampler(whole, replacement=True, num_samples=9)",
    "sampler=data.WeightedRandomSampler([1 + n for n in range(len(whole))], 11)",
    "sampler=data.DistributedSampler(whole, num_replicas=2, rank=1)",
    "sampler=Drawing(len(whole), 10)",
    "sampler=Drawing(len(whole), 10**9)",
)
DRAWING = """
class Drawing:
    def __init__(self, size, count): self.size, self.count, self.read = size, count, 0
    def __iter__(self):
        for _ in range(self.count):
            self.read += 1
            yield random.randrange(self.size)
"""
INITS = (
    "lambda worker: np.random.seed(worker)",
    "lambda worker: random.seed(torch.initial_seed() + 1)",
    "lambda worker: torch.manual_seed(7)",
    "lambda worker: setattr(data.get_worker_info().dataset, 'epoch', 100 + worker)",
)
COLLATORS = ("list", "lambda rows: (data.default_collate(rows), random.random())")
STEPS = (
    "pass",
    "print(random.random(), torch.rand(1).item())",
    "dataset.epoch += 10",
    "print(getattr(loader.sampler, 'read', None))",
    "if step == 1: break",
)


class Program:
    """A script, a module of its project and an installed library."""

    def __init__(self, seed, scenes):
        self.random = random.Random(seed)
        self.text = dict.fromkeys(HOMES, IMPORTS)
        self.text["project"] += "import library\nprint('the project is imported')\n"
        self.text["script"] += SCRIPT_START + DRAWING
        self.count = 0
        for scene in range(scenes):
            self.add_scene(scene)

    def write(self, folder):
        (folder / "site-packages").mkdir()
        (folder / "site-packages/library.py").write_text(self.text["library"])
        (folder / "project.py").write_text(self.text["project"])
        (folder / "script.py").write_text(self.text["script"])
        return folder / "script.py"

    def add_state(self, reader):
        """Gives what the code in `reader` reads, and what the script runs to change it."""
        self.count += 1
        home = self.random.choice(HOMES[HOMES.index(reader) :])
        if self.random.random() < 0.3:
            make, draw = self.random.choice(GENERATORS)
            holder, it = self.random.choice([("G# = ", "@G#"), ("class K#:\n g = ", "@K#.g")])
            state = holder + make.format(seed=self.count), *[draw.format(it=it)] * 2
        else:
            state = self.random.choice(STATES)
        definition, read, change = (part.replace("#", str(self.count)) for part in state)
        self.text[home] += definition + "\n"
        return (
            read.replace("@", "" if home == reader else f"{home}."),
            change.replace("@", "" if home == "script" else f"{home}."),
        )

    def add_dataset(self, scene, kind):
        choose = self.random.choice
        home = choose(HOMES)
        states = [self.add_state(home) for _ in range(self.random.randint(1, 3))]
        make, draw = choose(GENERATORS)
        terms = self.random.sample([*TERMS, draw.format(it="self.own")], self.random.randint(1, 4))
        base = "Dataset" if kind in ("map", "bulk") else "IterableDataset"
        self.text[home] += f"""
class Rows{scene}(data.{base}):
 def __init__(self): self.epoch, self.calls, self.own = 0, itertools.count(), {make.format(seed=5)}
 def __len__(self): return {self.random.randint(5, 14)}
 @functools.cached_property
 def lazy(self): return [{draw.format(it="self.own")} for _ in range(5)]
 def sample(self, i):
  if i == 3 and {self.random.random() < 0.25} and os.environ.get("KILLS") == "yes":
   if not os.path.exists("killed{scene}"):
    open("killed{scene}", "w").close(); os.kill(os.getpid(), signal.SIGKILL)
  values = [float(each) for each in (i, {", ".join(terms + [read for read, _ in states])})]
  return {choose(SHAPES)}
{textwrap.indent(BODIES[kind], " ")}
"""
        return ("" if home == "script" else f"{home}.") + f"Rows{scene}", [it for _, it in states]

    def add_scene(self, scene):
        choose, chance = self.random.choice, self.random.random
        kind = choose(["map", "map", *BODIES])
        name, changes = self.add_dataset(scene, kind)
        size = choose([None, 1, 2, 3, 4])
        options = [f"batch_size={size}", f"num_workers={choose([1, 2, 2, 3])}"]
        if kind in ("map", "bulk"):
            wrappers = ["data.Subset(dataset, [4, 3, 0, 1])", "dataset + dataset"]
            options.append(choose(SAMPLERS).replace("#", str(scene)))
        else:
            wrappers = ["data.ChainDataset([dataset, dataset])"]
        options += [
            option
            for option, odds in {
                "persistent_workers=True": 0.4,
                "drop_last=True": 0.3 * bool(size),
                f"prefetch_factor={choose([1, 3])}": 0.3,
                f"worker_init_fn={choose(INITS)}": 0.35,
                f"collate_fn={choose(COLLATORS)}": 0.3 * bool(size),
            }.items()
            if chance() < odds
        ]
        lines = [
            f"print('scene {scene}'); random.seed({scene}); np.random.seed({scene})",
            f"torch.manual_seed({scene}); dataset = {name}()",
            f"whole = {choose(wrappers) if chance() < 0.25 else 'dataset'}",
            f"loader = data.DataLoader(whole, {', '.join(options)})",
        ]
        for epoch in range(choose([1, 2, 2, 3])):
            value = str(self.random.randint(2, 99))
            lines += [change.replace("$", value) for change in changes if chance() < 0.7]
            lines += [
                f"dataset.epoch = {epoch}",
                "for step, batch in enumerate(batches(iter(loader))):",
                " print(batch)",
                f" {choose(STEPS)}",
                "print(random.random(), np.random.rand(), torch.rand(1).item())",
            ]
        self.text["script"] += "\n".join([*lines, "del loader", ""])


def compare(seed, scenes, folder):
    """Gives the lines that plain Python and `feedline run` print, where some executors die."""
    script = Program(seed, scenes).write(folder)
    plain = run(*PLAIN, script, PYTHONHASHSEED=str(seed))
    assert plain.status == 0, plain.errors
    routed = run(*ROUTED, script, PYTHONHASHSEED=str(seed), KILLS="yes")
    assert (routed.status, routed.starts) == (0, []), routed.errors
    return plain.output.splitlines(), routed.output.splitlines()


def main(first, last):
    failures = 0
    for seed in range(first, last + 1):
        folder = Path(tempfile.mkdtemp(prefix=f"grammar-{seed}-"))
        plain, routed = compare(seed, 25, folder)
        if plain == routed:
            shutil.rmtree(folder)
        failures += plain != routed
        print(seed, f"{len(plain)} equal lines" if plain == routed else f"differs: see {folder}")
    return failures


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
