"""What transformers needs beside positions, to keep attention inside each document."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def fields_for_lengths(lengths: list[int]) -> dict[str, Any]:
    """Those of a batch's documents, row after row."""
    # Masks follow the positions only where there is no cache. Flash attention follows them only
    # in a batch of one row.
    bounds, longest = np.cumsum([0, *lengths], dtype=np.int32), max(lengths, default=0)
    return {
        "use_cache": False,
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds.copy(),
        "max_length_q": longest,
        "max_length_k": longest,
    }


def fields_for_positions(position_ids: ArrayLike) -> dict[str, Any]:
    begins = np.asarray(position_ids) == 0
    begins[:, :1] = True
    return fields_for_lengths(np.diff(np.flatnonzero(begins), append=begins.size).tolist())
