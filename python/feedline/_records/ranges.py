"""Fetches many ranges of bytes in few requests."""

from collections.abc import Sequence

from feedline._storage import File, Storage, is_url

_MOST_WASTE = 0.3  # Of the bytes wanted.
_REQUEST_BYTES = 2**24  # Past this, requests side by side are quicker than a longer one.
_LOCAL_GAP_BYTES = 2**14  # Copying more takes longer than another system call.

Range = tuple[int, int, int]  # A file's number, a start and a stop.


def read_merged(storage: Storage, files: Sequence[File], ranges: list[Range]) -> list[memoryview]:
    """`ranges` are sorted. The smallest gaps between them are read as well."""
    gaps = []
    allowance = _MOST_WASTE * sum([stop - start for _, start, stop in ranges])
    for at in range(1, len(ranges)):
        file, start, _ = ranges[at]
        is_near = file == ranges[at - 1][0] and (gap := start - ranges[at - 1][2]) <= allowance
        if is_near and (gap <= _LOCAL_GAP_BYTES or is_url(files[file].url)):
            gaps.append((max(gap, 0), at))
    joined = set()
    for gap, at in sorted(gaps):
        if (allowance := allowance - gap) < 0:
            break
        joined.add(at)

    requests: list[tuple[File, int, int]] = []
    places = []
    for at, (file, start, stop) in enumerate(ranges):
        if at in joined and stop - (first := requests[-1][1]) <= _REQUEST_BYTES:
            requests[-1] = files[file], first, max(stop, requests[-1][2])
        else:
            requests.append((files[file], first := start, stop))
        places.append((len(requests) - 1, start - first, stop - first))
    contents = [memoryview(content) for content in storage.read_many(requests)] if requests else []
    return [contents[request][start:stop] for request, start, stop in places]
