"""Global module hooks, safe globals and function modes hold in workers."""

import argparse
import io

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, Dataset, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map


class Doubling(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result * 2 if func is torch.linspace else result


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        torch.save(argparse.Namespace(label=3), file := io.BytesIO())
        file.seek(0)
        return {
            "hook": torch.nn.Identity()(torch.ones(1)).item(),
            "loaded": torch.load(file, weights_only=True).label,
            "collated": default_collate([None, None]),
            "mode": torch.linspace(0, 1, 2).tolist(),
        }


if __name__ == "__main__":
    torch.nn.modules.module.register_module_forward_hook(lambda module, args, out: out * 3)
    torch.serialization.add_safe_globals([argparse.Namespace])
    default_collate_fn_map[type(None)] = lambda batch, *, collate_fn_map: "missing"
    with Doubling():
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
