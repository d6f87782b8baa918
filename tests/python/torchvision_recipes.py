"""Runs torchvision's transforms before and after feedline's hooks, and compares their tensors.

It is a program, since the hooks cannot be taken out again.
"""

import io
import pickle

import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedline import _pillow
from pictures import picture
from pillow_chains import count_native_calls, outcome

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def in_doubles(image):
    torch.set_default_dtype(torch.float64)
    try:
        return v1.ToTensor()(image)
    finally:
        torch.set_default_dtype(torch.float32)


def recipes(t):
    to_float = [v1.ToTensor()] if t is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    normalize, jitter = t.Normalize(MEAN, STD), t.ColorJitter(0.4, 0.4, 0.2, 0.1)
    yield [t.RandomResizedCrop(40), t.RandomHorizontalFlip(), *to_float, normalize]
    yield [t.Resize(50, Image.BICUBIC), t.CenterCrop(44), t.RandAugment(), *to_float, normalize]
    yield [t.RandomCrop(37, 4), jitter, t.RandomGrayscale(0.5), *to_float]
    yield [t.Resize((35, 45)), t.GaussianBlur((23, 5)), *to_float, t.GaussianBlur(3)]
    yield [t.Resize((97, 101)), *to_float, t.GaussianBlur((9, 7))]
    yield [t.Resize(20), t.GaussianBlur(5), t.PILToTensor()]
    yield [t.Grayscale(), *to_float, t.Normalize([0.5], [0.5])]
    yield [*to_float, t.Normalize(torch.tensor(MEAN), torch.tensor(STD))]
    yield [*to_float, t.Normalize(MEAN, STD, inplace=True)]
    yield [*to_float, t.Normalize(MEAN, (1, 0, 1))]
    yield [*to_float, lambda it: it[:, ::2], normalize]
    yield [*to_float, torch.Tensor.requires_grad_, normalize]
    yield [t.PILToTensor(), normalize]
    yield [in_doubles, normalize]


def describe(steps, file):
    value = Image.open(io.BytesIO(file))
    for step in steps:
        value = step(value)
    abilities = value.requires_grad, value.untyped_storage().resizable()
    content = hash(value.detach().numpy().tobytes())
    return type(value), value.dtype, value.shape, value.stride(), abilities, content


def results(files):
    torch.manual_seed(0)
    every = [*recipes(v1), *recipes(v2)]
    return [outcome(describe, steps, file)[1] for steps in every for file in files]


def main():
    files = []
    for number, (mode, kind) in enumerate([("RGB", "JPEG")] * 3 + [("L", "JPEG"), ("RGB", "PNG")]):
        picture(70, 60, number).convert(mode).save(file := io.BytesIO(), kind)
        files.append(file.getvalue())
    files.append(files[0][:-200])
    steps = torch.nn.Sequential(v1.GaussianBlur(3, 1.0), v1.Normalize(MEAN, STD))
    tensor = torch.rand(3, 40, 40)
    expected, blurred = results(files), steps(tensor)

    imported = v1.functional.to_tensor
    counts = count_native_calls("to_planes", "normalize", "convolve")
    _pillow.install()
    for number, (plain, hooked) in enumerate(zip(expected, results(files), strict=True)):
        assert plain == hooked, f"{divmod(number, len(files))}:\n{plain}\n{hooked}"
    if hasattr(torch.jit, "trace"):  # The newest torch has no TorchScript.
        traced = torch.jit.trace(steps, torch.zeros_like(tensor), check_trace=False)
        assert torch.equal(traced(tensor), blurred)
        assert torch.equal(torch.jit.script(steps)(tensor), blurred)
    assert pickle.loads(pickle.dumps(imported)) is imported
    print(dict(counts))


if __name__ == "__main__":
    main()
