"""Error states, print options, FFT backends and masked-array settings hold in workers."""

import numpy as np
import scipy.fft
import scipy.special
from torch.utils.data import DataLoader, Dataset


class Backend:
    __ua_domain__ = "numpy.scipy.fft"

    @staticmethod
    def __ua_function__(method, args, kwargs):
        return np.array([42.0]) if method.__name__ == "dct" else NotImplemented


def outcome(function, *args):
    try:
        return str(function(*args))
    except (FloatingPointError, scipy.special.SpecialFunctionError) as error:
        return type(error).__name__


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return {
            "divide": outcome(np.divide, 1.0, 0.0),
            "special": outcome(scipy.special.gammaln, 0),
            "formatter": str(np.array([0.5])),
            "masked": str(np.ma.array([1, 2], mask=[0, 1])),
            "polynomial": str(np.polynomial.Polynomial([1, 2, 3])),
            "buffer": np.getbufsize(),
            "dct": scipy.fft.dct(np.ones(2)).tolist(),
            "workers": scipy.fft.get_workers(),
            "bits": type(np.random.get_bit_generator()).__name__,
        }


if __name__ == "__main__":
    np.ma.masked_print_option.set_display("?")
    np.polynomial.set_default_printstyle("ascii")
    np.setbufsize(4096)
    np.random.set_bit_generator(np.random.PCG64(1))
    with (
        np.errstate(divide="raise"),
        scipy.special.errstate(singular="raise"),
        np.printoptions(formatter={"float": "{:.3f}".format}),
        scipy.fft.set_backend(Backend),
        scipy.fft.set_workers(2),
    ):
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
