"""Turns URLs, folders and globs into files, in few round trips."""

import collections
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence

from feedline._storage import patterns, threads
from feedline._storage.files import File, Missing, Refused, StorageError
from feedline._storage.patience import persist
from feedline._storage.store import Page, Store
from feedline._storage.urls import name_of, shown

_FEWEST_TO_LIST = 16
_NAMES_PER_PAGE = 128  # A page takes about as long as asking for so many files, 32 at once.


class Finder:
    def __init__(self, store_for: Callable[[str], Store], is_first: bool) -> None:
        self._store_for, self._is_first = store_for, is_first

    def find(self, urls: Sequence[str], is_wanted: Callable[[str], bool]) -> Iterator[list[File]]:
        """For each URL in turn, so that the caller can stop at one that names nothing."""
        named = self.stat_many([url for url in urls if self._may_be_file(url)])
        for url in urls:
            found = named.get(url)
            if isinstance(found, File):
                yield [found]
                continue
            files: list[File] = []
            if found is None or self._store_for(url).can_list:
                try:
                    files = self._glob(url) if _wildcard(url) else []
                    files = files or [
                        file
                        for path, file in self.walk(url)
                        if "/." not in f"/{path}" and is_wanted(name_of(path))
                    ]
                except Refused:
                    if not isinstance(found, Refused):
                        raise
            if not files and isinstance(found, Refused):
                raise found
            yield files

    def walk(self, folder: str) -> list[tuple[str, File]]:
        return self._list(folder if folder.endswith("/") else f"{folder}/", "", True)

    def stat_many(self, urls: Sequence[str]) -> dict[str, File | Missing | Refused]:
        folders = collections.defaultdict(list)
        for url in dict.fromkeys(urls):
            folders[url[: url.rfind("/") + 1]].append(url)
        found: dict[str, File | Missing | Refused] = {}
        crowded = [
            (folder, some)
            for folder, some in folders.items()
            if len(some) >= _FEWEST_TO_LIST
            and not folder.endswith("://")
            and self._store_for(folder).can_list
        ]
        for listed in threads.for_ranges.map(self._look_up, crowded):
            found |= listed
        left = [url for some in folders.values() for url in some if url not in found]
        answers = threads.for_ranges.map(self._stat, [(url,) for url in left])
        return found | dict(zip(left, answers, strict=True))

    def _may_be_file(self, url: str) -> bool:
        """`?` and `[` are in many real names, so those are tried as they stand."""
        if self._store_for(url).can_list:
            return not url.endswith("/") and "*" not in url and not _is_bucket(url)
        path = re.split("[?#]", url, maxsplit=1)[0]
        return "*" not in path and ("?" in url or not url.endswith("/"))

    def _stat(self, url: str) -> File | Missing | Refused:
        try:
            return persist(url, functools.partial(self._store_for(url).stat, url), self._is_first)
        except (Missing, Refused) as error:
            return error

    def _look_up(self, folder: str, urls: list[str]) -> dict[str, File | Missing]:
        """Gives up on a folder that is far larger than what is wanted of it."""
        wanted = set(urls)
        found: dict[str, File | Missing] = {}
        prefix = os.path.commonprefix(urls)  # noqa: RUF071 (stores match by character)
        pages = self._pages(folder, prefix[len(folder) :], False)
        try:
            for number, page in enumerate(pages):
                found |= {file.url: file for _, file in page.files if file.url in wanted}
                is_enough = len(found) == len(wanted) or number > len(urls) // _NAMES_PER_PAGE
                if page.following and is_enough:
                    return found
        except Refused:
            return found
        return dict.fromkeys(urls, Missing()) | found

    def _glob(self, url: str) -> list[File]:
        first = _wildcard(url) or 0
        folder = url[: url.rfind("/", 0, first) + 1]
        pattern = url[len(folder) :]
        if folder.endswith("://"):
            raise StorageError(f"a pattern cannot stand for buckets or hosts, as in {shown(url)!r}")
        listed = self._list(folder, url[len(folder) : first], "/" in pattern or "**" in pattern)
        return [file for path, file in listed if patterns.matches(pattern, path)]

    def _list(self, folder: str, prefix: str, is_deep: bool) -> list[tuple[str, File]]:
        if not self._store_for(folder).can_list:
            raise StorageError(
                f"a web server cannot list {shown(folder)!r}; name its files, in a list or with a "
                "range such as train-{000..127}.tar"
            )
        listed = (entry for page in self._pages(folder, prefix, is_deep) for entry in page.files)
        # Consoles make an empty object with a slash at its end, to stand for a folder.
        return sorted(entry for entry in listed if entry[0] and not entry[0].endswith("/"))

    def _pages(self, folder: str, prefix: str, is_deep: bool) -> Iterator[Page]:
        store = self._store_for(folder)
        seen: set[str] = set()
        following: str | None = ""
        while following is not None:
            if following in seen:
                raise StorageError(f"the listing of {shown(folder)!r} goes round in a circle")
            seen.add(following)
            attempt = functools.partial(store.list, folder, prefix, is_deep, following)
            try:
                page = persist(folder, attempt, self._is_first)
            except Missing:
                if following:
                    raise
                return
            yield page
            following = page.following


def _wildcard(url: str) -> int | None:
    found = patterns.WILDCARD.search(url, url.index("://") + 3)
    return found.start() if found else None


def _is_bucket(url: str) -> bool:
    return re.fullmatch("(s3a?|gs|gcs)://[^/]*", url, re.IGNORECASE) is not None
