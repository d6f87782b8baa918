"""Precision, assumptions, evaluation and printing set in mpmath, SymPy and NetworkX hold."""

import mpmath
import networkx as nx
import sympy
from sympy.assumptions import global_assumptions
from torch.utils.data import DataLoader, Dataset

X = sympy.Symbol("x")


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return {
            "pi": repr(+mpmath.pi),
            "assumed": sympy.ask(sympy.Q.positive(X)),
            "spread": str(2 * (X + 3)),
            "order": str(X**2 + X + 1),
            "cache": nx.config.cache_converted_graphs,
        }


if __name__ == "__main__":
    mpmath.mp.dps = 40
    mpmath.mp.pretty = True
    global_assumptions.add(sympy.Q.positive(X))
    sympy.init_printing(pretty_print=False, order="rev-lex")
    with nx.config(cache_converted_graphs=False), sympy.core.parameters.distribute(False):
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
