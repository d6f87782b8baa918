"""Kernels, backends and models registered with torchvision and timm hold in workers."""

import timm
import torch
import torchvision
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.models._api import register_model
from torchvision.transforms import v2


class Angles(tv_tensors.TVTensor):
    pass


@v2.functional.register_kernel("hflip", Angles)
def flip_angles(angles, *args, **kwargs):
    return tv_tensors.wrap(-angles, like=angles)


@timm.models.register_model
def lab_tiny(pretrained=False, **kwargs):
    return torch.nn.Softsign()


@register_model()
def lab_small():
    return torch.nn.Tanh()


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return {
            "flipped": v2.RandomHorizontalFlip(1)(Angles([1.0, 2.0])).tolist(),
            "timm": str(timm.create_model("lab_tiny")),
            "torchvision": str(torchvision.models.get_model("lab_small")),
            "backend": torchvision.get_image_backend(),
            "fused": timm.layers.use_fused_attn(),
            "activation": str(timm.layers.get_act_layer("mish")),
            "scriptable": timm.layers.is_scriptable(),
        }


if __name__ == "__main__":
    torchvision.set_image_backend("accimage")
    timm.layers.set_fused_attn(False)
    with timm.layers.set_scriptable(True):
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
