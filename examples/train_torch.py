"""Trains a small convolutional network on a folder of images, on the GPU if there is one."""

import argparse

import torch
from torch import nn
from torchvision import datasets, transforms

import feedline
from feedline import ops, sources

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="holds a folder of images for each class")
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--native", action="store_true", help="use feedline's ops, not torchvision's")
arguments = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"

mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
if arguments.native:
    steps = [
        ops.RandomResizedCrop(32, (0.6, 1)),
        ops.RandomHorizontalFlip(),
        ops.Normalize(mean, std),
    ]
    photos = sources.ImageFolder(arguments.folder, steps, layout="CHW")
else:
    recipe = [
        transforms.RandomResizedCrop(32, (0.6, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(mean, std),
    ]
    photos = datasets.ImageFolder(arguments.folder, transforms.Compose(recipe))
loader = feedline.Loader(photos, batch_size=32, shuffle=True, device=device)

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 32, 4, stride=4),
    nn.ReLU(),
    nn.Conv2d(32, 64, 2, stride=2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(64 * 4 * 4, len(photos.classes)),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)

for epoch in range(arguments.epochs):
    total = torch.zeros((), device=device)
    for images, labels in loader:
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        total += loss.detach() * len(labels)
    print(f"epoch {epoch}: loss {total.item() / len(photos):.3f}")
print(loader.report())
