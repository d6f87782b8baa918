"""Writes token files. Each function gives the path that names what it wrote."""

import itertools
import struct
from pathlib import Path

import numpy as np

MEGATRON_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}


def random_documents(seed, count, longest=40, vocabulary=100):
    """Their tokens are from 1, so that 0 can be an eos."""
    draws = np.random.default_rng(seed)
    lengths = draws.integers(1, longest + 1, count)
    return [draws.integers(1, vocabulary, length).tolist() for length in lengths]


def megatron_header(dtype, sequences, boundaries):
    code = MEGATRON_CODES[np.dtype(dtype).name]
    return b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, sequences, boundaries)


def write_megatron_index(path, lengths, boundaries, dtype="uint16", has_modes=False):
    lengths = np.asarray(lengths, "<i8")
    offsets = (np.cumsum(lengths) - lengths) * np.dtype(dtype).itemsize
    with open(path, "wb") as file:
        file.write(megatron_header(dtype, len(lengths), len(boundaries)))
        for array in (lengths.astype("<i4"), offsets, np.asarray(boundaries, "<i8")):
            file.write(array.tobytes())
        file.write(bytes(len(lengths) * has_modes))


def write_megatron_sequences(prefix, documents, dtype="uint16", has_modes=False):
    """Each document is a list of sequences."""
    sequences = list(itertools.chain.from_iterable(documents))
    boundaries = list(itertools.accumulate(map(len, documents), initial=0))
    write_megatron_index(f"{prefix}.idx", list(map(len, sequences)), boundaries, dtype, has_modes)
    write_raw(f"{prefix}.bin", list(itertools.chain.from_iterable(sequences)), dtype)
    return Path(prefix)


def write_megatron(prefix, documents, dtype="uint16"):
    """Each document is a list of tokens."""
    return write_megatron_sequences(prefix, [[it] for it in documents], dtype)


def write_llmc(path, tokens, dtype="uint16"):
    header = np.zeros(256, "<i4")
    header[:2] = {"uint16": (20240520, 1), "uint32": (20240801, 7)}[np.dtype(dtype).name]
    header[2] = len(tokens)
    Path(path).write_bytes(header.tobytes() + np.asarray(tokens, dtype).tobytes())
    return Path(path)


def write_npy(path, tokens, dtype="uint16"):
    with open(path, "wb") as file:
        np.save(file, np.asarray(tokens, dtype))
    return Path(path)


def write_raw(path, tokens, dtype="uint16"):
    Path(path).write_bytes(np.asarray(tokens, dtype).tobytes())
    return Path(path)


def write_sparse(path, count, dtype="uint16"):
    """A raw file of zeros that takes no room on the disk."""
    with open(path, "wb") as file:
        file.truncate(count * np.dtype(dtype).itemsize)
    return Path(path)
