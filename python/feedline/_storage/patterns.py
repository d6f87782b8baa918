"""Brace ranges and globs. The braceexpand package would build a billion names before the first."""

import fnmatch
import re

MOST_NAMES = 1_000_000
_DEEPEST = 16
_RANGE = re.compile(r"(-?[0-9]{1,30})\.\.(-?[0-9]{1,30})(?:\.\.-?([0-9]{1,30}))?")
_LETTERS = re.compile(r"([a-z])\.\.([a-z])|([A-Z])\.\.([A-Z])")
WILDCARD = re.compile(r"[*?\[]")


def expand(text: str, depth: int = 0) -> list[str]:
    """As a shell expands {000..123}, {a..f} and {train,test}. Other braces are text."""
    if "{" not in text:
        return [text]
    if depth > _DEEPEST:
        raise ValueError(f"braces in a file's name may be nested at most {_DEEPEST} deep")
    names, done = [""], 0
    for start, stop, commas in _groups(text):
        choices = _choices(text, start, stop, commas, depth)
        _check(len(names) * len(choices))
        names = [name + text[done:start] + choice for name in names for choice in choices]
        done = stop + 1
    return [name + text[done:] for name in names]


def _groups(text: str) -> list[tuple[int, int, list[int]]]:
    """The outermost pairs of braces, each with its own commas."""
    opened: list[tuple[int, list[int]]] = []
    groups: list[tuple[int, int, list[int]]] = []
    for mark in re.finditer("[{},]", text):
        if mark[0] == "{":
            opened.append((mark.start(), []))
        elif opened and mark[0] == ",":
            opened[-1][1].append(mark.start())
        elif opened:
            start, commas = opened.pop()
            while groups and groups[-1][0] > start:
                groups.pop()
            groups.append((start, mark.start(), commas))
    return groups


def _choices(text: str, start: int, stop: int, commas: list[int], depth: int) -> list[str]:
    inside = text[start + 1 : stop]
    if commas:
        choices: list[str] = []
        for left, right in zip([start, *commas], [*commas, stop], strict=True):
            choices += expand(text[left + 1 : right], depth + 1)
            _check(len(choices))
        return choices
    if found := _RANGE.fullmatch(inside):
        ends = found[1], found[2]
        is_padded = any(re.match("-?0[0-9]", end) for end in ends)
        width = max(map(len, ends)) if is_padded else 0
        numbers = _through(int(ends[0]), int(ends[1]), int(found[3] or 1) or 1)
        return [f"{number:0{width}d}" for number in numbers]
    if _LETTERS.fullmatch(inside):
        return list(map(chr, _through(ord(inside[0]), ord(inside[-1]), 1)))
    return ["{" + name + "}" for name in expand(inside, depth + 1)]


def _through(first: int, last: int, step: int) -> range:
    _check(abs(last - first) // step + 1)
    return range(first, last + 1, step) if first <= last else range(first, last - 1, -step)


def _check(count: int) -> None:
    if count > MOST_NAMES:
        raise ValueError(
            f"the braces in a file's name stand for more than {MOST_NAMES:,} names; "
            "check the range, or name the files' folder"
        )


def matches(pattern: str, path: str) -> bool:
    """As glob.glob(recursive=True) would match a file: no wildcard matches a leading dot."""
    names = path.split("/")
    parts = pattern.split("/")
    if parts[-1] == "**":
        parts.append("*")
    reached = {0}  # How many names the parts so far may have taken.
    for part in parts:
        if part == "**":
            for place, name in enumerate(names):
                if place in reached and not name.startswith("."):
                    reached.add(place + 1)
        else:
            reached = {it + 1 for it in reached if it < len(names) and _fits(part, names[it])}
    return len(names) in reached


def _fits(part: str, name: str) -> bool:
    return (part.startswith(".") or not name.startswith(".")) and fnmatch.fnmatchcase(name, part)
