"""JAX's configuration and the node types registered with it and optree hold in workers."""

import dataclasses

import jax
import numpy as np
import optree
from torch.utils.data import DataLoader, Dataset


@dataclasses.dataclass
class Pair:
    left: int
    right: int


jax.tree_util.register_dataclass(Pair, ["left", "right"], [])


class Box:
    def __init__(self, content):
        self.content = content


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return {
            "leaves": str(jax.tree.leaves(Pair(1, 2))),
            "optree": [type(it).__name__ for it in optree.tree_leaves(Box(1), namespace="lab")],
            "dtype": str(jax.dtypes.canonicalize_dtype(np.float64)),
            "generator": jax.config.jax_default_prng_impl,
            "ranks": jax.config.jax_numpy_rank_promotion,
        }


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_prng_impl", "rbg")
    optree.register_pytree_node(
        Box, lambda box: ([box.content], None), lambda _, parts: Box(*parts), namespace="lab"
    )
    with jax.numpy_rank_promotion("raise"):
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
