"""Trains ResNet-50 on a GPU in the usual way, for main.py to time. It knows nothing of feedline."""

import argparse
from pathlib import Path

import torch
import torchvision

import turns
from recipes import CORES, torchvision_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder of images for each class")
    dataset = torchvision_dataset(parser.parse_args().folder, normalize=True)
    loader = torch.utils.data.DataLoader(
        dataset,
        256,
        shuffle=True,
        num_workers=CORES,
        pin_memory=True,
        drop_last=True,
        persistent_workers=True,
    )
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def epoch() -> int:
        for batch in loader:
            images, labels = (tensor.cuda(non_blocking=True) for tensor in batch)
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            torch.autograd.backward(loss)
            optimizer.step()
        torch.cuda.synchronize()
        return len(loader) * 256

    turns.play(epoch, lambda: None)  # Neither loader works ahead of a pass.


if __name__ == "__main__":
    main()
