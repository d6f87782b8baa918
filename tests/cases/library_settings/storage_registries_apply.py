"""File systems, memory files and defaults given to fsspec, h5py and WebDataset hold in workers."""

import io

import fsspec
import h5py
import webdataset
from fsspec.implementations.memory import MemoryFileSystem
from torch.utils.data import DataLoader, Dataset


class Lake(fsspec.AbstractFileSystem):
    protocol = "lake"

    def __init__(self, region="none", **kwargs):
        super().__init__(**kwargs)
        self.region = region

    def _open(self, path, mode="rb", **kwargs):
        return io.BytesIO(f"{self.region}:{path}".encode())


def read(url, **kwargs):
    with fsspec.open(url, **kwargs) as file:
        return file.read()


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        with h5py.File(io.BytesIO(), "w") as file:
            file["z"], file["a"] = [1j], [True]
            order = list(file)
            fields = [file["z"].id.get_type().get_member_name(it) for it in range(2)]
        return {
            "lake": read("lake://a"),
            "memory": read("memory://labels"),
            "codec": read("memory://labels.rev", compression="infer"),
            "order": order,
            "fields": fields,
            "scheme": webdataset.gopen("shelf://a").read(),
            "decoded": webdataset.autodecode.Decoder([])({"__key__": "a", "up": b"x"})["up"],
        }


if __name__ == "__main__":
    fsspec.register_implementation("lake", Lake)
    fsspec.config.conf["lake"] = {"region": "north"}
    MemoryFileSystem().pipe({"/labels": b"cat", "/labels.rev": b"dog"})
    fsspec.compression.register_compression(
        "rev", lambda file, **_: io.BytesIO(file.read()[::-1]), "rev"
    )
    h5py.get_config().track_order = True
    h5py.get_config().complex_names = ("re", "im")
    webdataset.gopen_schemes["shelf"] = lambda url, *args, **kwargs: io.BytesIO(url.encode())
    webdataset.autodecode.decoders["up"] = bytes.upper
    seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
    wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
