"""Keras's float type, image layout, policy and custom objects hold in workers."""

import os

import numpy as np
from torch.utils.data import DataLoader, Dataset

os.environ["KERAS_BACKEND"] = "torch"

import keras


@keras.saving.register_keras_serializable("lab")
def halve(x):
    return x / 2


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        array = keras.utils.img_to_array(np.zeros((2, 4, 3)))
        return {
            "array": (array.shape, str(array.dtype)),
            "epsilon": keras.config.epsilon(),
            "policy": keras.layers.Rescaling(2).compute_dtype,
            "registered": keras.saving.get_registered_object("lab>halve")(4),
            "scoped": str(keras.saving.get_registered_object("mine")),
        }


if __name__ == "__main__":
    keras.config.set_floatx("float64")
    keras.config.set_image_data_format("channels_first")
    keras.config.set_epsilon(1e-3)
    keras.mixed_precision.set_global_policy("mixed_float16")
    with keras.saving.custom_object_scope({"mine": abs}):
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
