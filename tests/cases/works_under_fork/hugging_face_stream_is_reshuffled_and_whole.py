"""A shuffled Hugging Face stream gives each row once an epoch, in the order that set_epoch sets."""

import datasets
from torch.utils.data import DataLoader

if __name__ == "__main__":
    table = datasets.Dataset.from_dict({"row": list(range(240))})
    stream = table.to_iterable_dataset(num_shards=8).shuffle(seed=1, buffer_size=16)
    loader = DataLoader(stream, batch_size=6, num_workers=2, persistent_workers=True)
    orders = []
    for epoch in (0, 1, 0):
        stream.set_epoch(epoch)
        orders.append([row for batch in loader for row in batch["row"].tolist()])
        assert sorted(orders[-1]) == list(range(240)), epoch
    assert orders[0] != orders[1] and orders[0] == orders[2]
    print("ok")
