"""A dataset that moves its samples to the GPU is told what to do instead."""

import torch
from torch.utils.data import DataLoader, Dataset


class OnGpu(Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        sample = torch.ones(2)
        return (
            sample.cuda,
            lambda: sample.to("cuda:0"),
            lambda: sample.new_ones(1, device="cuda"),
        )[index]()


if __name__ == "__main__":
    batches, messages = iter(DataLoader(OnGpu(), num_workers=1)), []
    for _ in range(3):
        try:
            next(batches)
        except RuntimeError as error:
            messages.append(str(error))
    assert ["device stage" in message for message in messages] == [True] * 3, messages
    print("ok")
