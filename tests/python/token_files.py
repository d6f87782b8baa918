"""Writes token files. Each function gives the path that names what it wrote."""

import itertools
import os
import random
import struct
from pathlib import Path

import numpy as np

TOKENS = list(range(100))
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


def write_corpus(folder, seed, eos=None, longest=40):
    """Files of every format, or only pairs if there is no `eos`.

    Gives their names, their tokens, and the places at which documents begin.
    """
    draws = random.Random(seed)
    Path(folder).mkdir(exist_ok=True)
    names, tokens, begins = [], [], set()

    def sequence():
        length = draws.choice([0, 1, 2, draws.randrange(longest), draws.randrange(longest)])
        return [draws.randrange(20) for _ in range(length)]

    for number in range(8):
        count = draws.choice([0, 1, 5, 30]) if number else 30
        documents = [
            [sequence() for _ in range(draws.choice([0, 1, 1, 1, 3]))] for _ in range(count)
        ]
        own = [token for document in documents for part in document for token in part]
        kind = "pair" if eos is None else draws.choice(["pair", "llmc", "npy"])
        path = Path(folder) / f"part{number}"
        if kind == "pair":
            dtype = draws.choice(list(MEGATRON_CODES))
            names.append(write_megatron_sequences(path, documents, dtype, draws.random() < 0.3))
            sizes = (sum(map(len, it)) for it in documents)
            ends = itertools.accumulate(sizes, initial=len(tokens))
            begins.update(ends if own else ())
        elif kind == "llmc":
            names.append(write_llmc(f"{path}.bin", own, draws.choice(["uint16", "uint32"])))
        else:
            names.append(write_npy(f"{path}.npy", own, draws.choice(["u1", ">u2", "i4", ">i8"])))
        tokens += own
    begins.update(place + 1 for place, token in enumerate(tokens) if token == eos)
    return names, tokens, begins


def expected_windows(tokens, begins, length, style):
    """Every sample, as lists."""
    samples = []
    for start in range(0, len(tokens) - length + (style == "transformers"), length):
        places = range(start, start + length)
        sample = {"input_ids": tokens[start : start + length]}
        positions, segments = [0], [1]
        for place in places[1:]:
            positions.append(0 if place in begins else positions[-1] + 1)
            segments.append(segments[-1] + (place in begins))
        if style == "plain":
            sample["targets"] = [tokens[it + 1] for it in places]
        elif style == "documents":
            sample["targets"] = [-100 if it + 1 in begins else tokens[it + 1] for it in places]
            sample |= {"position_ids": positions, "segment_ids": segments}
        else:
            sample["labels"] = [tokens[it] if positions[it - start] else -100 for it in places]
            sample["position_ids"] = positions
        samples.append(sample)
    return samples


def as_lists(sample):
    return {name: it.tolist() for name, it in sample.items() if getattr(it, "ndim", 0) == 1}


def rows_of(batches):
    """Every sample of the batches, as lists."""
    return [
        {name: it[row].tolist() for name, it in batch.items() if getattr(it, "ndim", 0) == 2}
        for batch in batches
        for row in range(len(batch["input_ids"]))
    ]


def everything(source):
    return rows_of([source._read_batches([list(range(len(source)))])[0]])


def patch(path, place, content):
    with open(path, "r+b") as file:
        file.seek(place, os.SEEK_SET if place >= 0 else os.SEEK_END)
        file.write(content)
