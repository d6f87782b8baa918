"""SQLite connections and cursors, LMDB transactions and a module's own environment all read."""

import sqlite3
import sys
import tempfile
from pathlib import Path

import h5py
import lmdb
from torch.utils.data import DataLoader, Dataset


class Stores(Dataset):
    def __init__(self, folder, module):
        self.module = module
        self.rows = sqlite3.connect(folder / "rows #1?.db")
        self.rows.row_factory = sqlite3.Row
        self.cursor = sqlite3.connect(":memory:").cursor()
        for database in (self.rows, self.cursor):
            database.executescript("create table t(n); insert into t values (5), (6)")
        self.stores = [lmdb.open(str(folder / name)) for name in "ab"]
        for value, store in zip((b"a", b"b"), self.stores, strict=True):
            with store.begin(write=True) as transaction:
                transaction.put(b"key", value)
        self.transactions = [store.begin() for store in self.stores]
        self.written = h5py.File(folder / "written.h5", "w").create_dataset("x", data=[8, 9])

    def __len__(self):
        return 2

    def __getitem__(self, index):
        query = "select n from t limit 1 offset ?", [index]
        return [
            self.rows.execute(*query).fetchone()["n"],
            self.cursor.execute(*query).fetchone()[0],
            self.transactions[index].get(b"key"),
            self.module.STORE.stat()["entries"],
            int(self.written[index]),
        ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        Path(name, "opened.py").write_text("import lmdb\nSTORE = lmdb.open(__file__ + '.db')")
        sys.path.insert(0, name)
        import opened

        samples = list(DataLoader(Stores(Path(name), opened), batch_size=None, num_workers=2))
    assert samples == [[5, 5, b"a", 0, 8], [6, 6, b"b", 0, 9]], samples
    print("ok")
