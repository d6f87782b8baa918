"""Keras reads from executors what it reads with no workers, and may rebuild a torch loader."""

import os
import types

os.environ["KERAS_BACKEND"] = "jax"
import keras
import numpy as np
from keras.src.distribution import distribution_lib
from keras.src.trainers.data_adapters import get_data_adapter
from rows import SIZE, make_loader


class Batches(keras.utils.PyDataset):
    def __init__(self, count, in_processes):
        super().__init__(workers=1 + in_processes, use_multiprocessing=in_processes)
        self.count, self.epochs = count, 0

    @property
    def num_batches(self):
        return self.count

    def on_epoch_end(self):
        self.epochs += 1

    def __getitem__(self, index):
        return np.full((1, 1), index + 100 * self.epochs, "float32"), np.zeros((1, 1), "float32")


class Echo(keras.Model):
    def __init__(self):
        super().__init__()
        self.unused = self.add_weight(())

    def call(self, values):
        return values + 0 * self.unused


class Note(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        self.seen.append(round(logs["loss"]))
        self.model.reset_metrics()


def fit(count, in_processes, **options):
    keras.utils.set_random_seed(1)  # Keras 3.6 shuffles by the global generator.
    model, note = Echo(), Note()
    model.compile(loss="mae")
    note.seen = []
    model.fit(Batches(count, in_processes), epochs=3, verbose=0, callbacks=[note], **options)
    return note.seen


for count, options in ((5, {}), (5, {"shuffle": False}), (6, {"steps_per_epoch": 2})):
    found, expected = fit(count, True, **options), fit(count, False, **options)
    assert found == expected, (found, expected)
endless = [value % 100 for value in fit(None, True, steps_per_epoch=3)]
assert endless == sorted(set(endless)), endless

if keras.__version__ != "3.6.0":  # The oldest that is tested does not shard a torch loader.
    seen = []
    for shard in range(2):
        two = types.SimpleNamespace(auto_shard_dataset=True, num_data_shards=2, data_shard_id=shard)
        distribution_lib.set_distribution(two)
        seen += [batch["index"] for batch in get_data_adapter(make_loader()).get_numpy_iterator()]
    assert sorted(np.concatenate(seen)) == list(range(SIZE))
print("ok")
