"""Extension types and a memory pool given to Arrow hold in workers."""

import pyarrow as pa
from torch.utils.data import DataLoader, Dataset


class Label(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "lab.label")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        schema = pa.ipc.read_schema(pa.schema([("label", Label())]).serialize())
        return {
            "type": str(schema.field(0).type),
            "pool": pa.default_memory_pool().backend_name,
        }


if __name__ == "__main__":
    pa.register_extension_type(Label())
    pa.set_memory_pool(pa.system_memory_pool())
    seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
    wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
