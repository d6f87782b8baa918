"""Extension types, compute functions and thread counts given to Arrow hold in workers."""

import pyarrow as pa
import pyarrow.compute as pc
from torch.utils.data import DataLoader, Dataset


class Label(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "lab.label")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


def double(context, values):
    return pc.multiply(values, 2)


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        schema = pa.ipc.read_schema(pa.schema([("label", Label())]).serialize())
        known = "double" in pc.list_functions()
        return {
            "type": str(schema.field(0).type),
            "doubled": known and pc.call_function("double", [pa.array([1, 2])]).to_pylist(),
            "threads": (pa.cpu_count(), pa.io_thread_count()),
            "pool": pa.default_memory_pool().backend_name,
        }


if __name__ == "__main__":
    pa.register_extension_type(Label())
    about = {"summary": "double", "description": "Twice the values."}
    pc.register_scalar_function(double, "double", about, {"values": pa.int64()}, pa.int64())
    pa.set_cpu_count(3)
    pa.set_io_thread_count(3)
    pa.set_memory_pool(pa.system_memory_pool())
    seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
    wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
