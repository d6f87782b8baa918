"""A mixture's datasets joined end to end, which is what its loader's keys count through."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from feedline import _native, _source_base
from feedline._errors import SampleError
from feedline._records import images
from feedline._source_base import BatchSource, Form

# For each part that some indices are of, their places among those, and the part's own indices.
_Split = dict[int, tuple[list[int], list[int]]]


class Parts(BatchSource):
    """None of them is a mixture. A request's plan is a dict, with the plan of each part."""

    def __init__(self, datasets: Mapping[str, Any]) -> None:
        self.names, self.datasets = list(datasets), list(datasets.values())
        self.starts = [0, *itertools.accumulate(map(len, self.datasets))]
        first = _source_base.plain(self.datasets[0])
        self._whole = None if first is None else first._joined(self.datasets[1:])
        views = [it._image_views() if isinstance(it, BatchSource) else None for it in self.datasets]
        self._are_alike = views[0] is not None and views.count(views[0]) == len(views)
        if any(map(_source_base.fetches_in_bulk, self.datasets)):
            self.__getitems__ = self._fetch_together

    def by_name(self) -> dict[str, Any]:
        return dict(zip(self.names, self.datasets, strict=True))

    def set_epoch(self, epoch: int) -> None:
        _source_base.tell_epoch(self.datasets, epoch)

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, index: int) -> Any:
        part, own = self._locate(index)
        try:
            return self.datasets[part][own]
        except SampleError as error:
            raise self._renamed(error, index) from error.__cause__

    def _fetch_together(self, indices: Sequence[int]) -> list[Any]:
        samples: list[Any] = [None] * len(indices)
        for part, (places, own) in self._split(indices).items():
            dataset = self.datasets[part]
            rows = dataset.__getitems__(own) if _source_base.fetches_in_bulk(dataset) else None
            if type(rows) is not list or len(rows) != len(own):  # Columns cannot be mixed.
                rows = [self[indices[place]] for place in places]
            for place, row in zip(places, rows, strict=True):
                samples[place] = row
        return samples

    def _read(
        self,
        indices: Sequence[int],
        seeds: Sequence[int],
        begin_row: Callable[[int], None],
        form: Form = Form.SAMPLES,
    ) -> list[Any]:
        samples: list[Any] = [None] * len(indices)
        layout, form = images.Layout(len(indices)), form if self._are_alike else Form.SAMPLES
        for part, (places, own) in self._split(indices).items():

            def begin_own(row: int, places: list[int] = places) -> None:
                begin_row(places[row])

            with images.as_rows_of(layout, places):
                rows = self.datasets[part]._read(own, [seeds[it] for it in places], begin_own, form)
            for place, row in zip(places, rows, strict=True):
                is_refusal = type(row) is SampleError
                samples[place] = self._renamed(row, indices[place]) if is_refusal else row
        return samples

    def _read_batches(self, batches: Sequence[Sequence[int]]) -> list[Any] | None:
        return None if self._whole is None else self._whole._read_batches(batches)

    def _is_plain(self) -> bool:
        return all(_source_base.plain(it) is not None for it in self.datasets)

    def _has_callables(self) -> bool:
        return any(it._has_callables() for it in self.datasets)

    def _seeds(self, indices: Sequence[int], places: tuple[int, int, int] | None) -> list[int]:
        assert places is not None
        return _native.sample_seeds(len(indices), *places)

    def _stamp_check(self) -> _source_base.StampCheck | None:
        return None if self._whole is None else self._whole._stamp_check()

    def _reads_only_versions(self) -> bool:
        return self._whole is not None and self._whole._reads_only_versions()

    def _is_self_contained(self) -> bool:
        return all(it._is_self_contained() for it in self.datasets)

    def _expect(self, indices: Sequence[int], plan: Any = None) -> None:
        for part, (_, own) in self._split(indices).items():
            dataset = self.datasets[part]
            is_source = _source_base.behind(dataset) is not None
            if is_source and (found := _source_base.locate(dataset, own)):
                found[0]._expect(found[1], plan and plan.get(part))

    def _replacement(self, index: int, attempt: int, failed: int) -> int:
        """It is of the same part, so that the proportions hold."""
        part, own = self._locate(failed)
        start, stop = self.starts[part : part + 2]
        index %= stop - start
        if isinstance(dataset := self.datasets[part], BatchSource) and dataset._is_plain():
            index = dataset._replacement(index, attempt, own)
        return start + index

    def origin(self, index: int) -> str:
        part, own = self._locate(index)
        return f"sample {own} of the mixture's part {self.names[part]}"

    def _collation(self) -> Callable[[list[Any]], Any] | None:
        """A source's serves for other samples too, and keeps its lists whole."""
        sources = map(_source_base.behind, self.datasets)
        return next(filter(None, (it._collation() for it in sources if it is not None)), None)

    def _locate(self, index: int) -> tuple[int, int]:
        part = bisect.bisect(self.starts, index) - 1
        return part, index - self.starts[part]

    def _split(self, indices: Sequence[int]) -> _Split:
        split = _Split()
        for place, (part, own) in enumerate(map(self._locate, indices)):
            places, owns = split.setdefault(part, ([], []))
            places.append(place)
            owns.append(own)
        return split

    def _renamed(self, error: SampleError, index: int) -> SampleError:
        """A part's error names the sample by the part's own index."""
        name = self.names[self._locate(index)[0]]
        renamed = SampleError(f"in the mixture's part {name}, {error}", index)
        renamed.__cause__ = error.__cause__
        for note in getattr(error, "__notes__", ()):
            renamed.add_note(note)
        return renamed
