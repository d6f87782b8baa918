"""How much further ahead than torch's the lanes may work, so that a slow batch idles no others.

No script may be able to tell. So the sampler must have fixed its order, nothing may be shared with
the trainer, and the lanes must have shown that they only compute. If an epoch is then
broken off, the lanes are taken back to where torch's workers would be.
"""

import collections
import statistics

_MOST_PER_LANE = 14
_SLOW_FACTOR = 4  # A slow batch takes this many times the usual, and no less than _SLOW_SECONDS.
_SLOW_SECONDS = 0.02
_RECENT_BATCHES = 32


class ExtraPrefetch:
    def __init__(self) -> None:
        self.per_lane = 0
        self._recent: collections.deque[float] = collections.deque(maxlen=_RECENT_BATCHES)

    def note(self, seconds: float, waited: float) -> None:
        """Of each batch: how long it took to make, and how long the trainer waited for it."""
        self._recent.append(seconds)
        if seconds > _SLOW_SECONDS and self.per_lane < _MOST_PER_LANE:
            usual = statistics.median_low(self._recent)
            if seconds > _SLOW_FACTOR * usual and waited > usual:
                self.per_lane += 2
