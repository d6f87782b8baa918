"""Brace ranges and globs."""

import fnmatch
import re

from braceexpand import braceexpand

MOST_NAMES = 1_000_000
_DEEPEST = 16
_MARK = re.compile(r"\{(?:(-?\d+)\.\.(-?\d+)|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?(\d+))?\n?}|[{},]")
WILDCARD = re.compile(r"[*?\[]")


def expand(text: str) -> list[str]:
    """As a shell expands {000..123}, {a..f} and {train,test}. Unbalanced braces are text."""
    if "{" not in text:
        return [text]
    # Counted first, since braceexpand builds all of a range before it gives a name.
    groups = [[0, 1]]  # For each open brace, the names before its last comma, and those after.
    for mark in _MARK.finditer(text):
        if mark[0] == "{":
            groups.append([0, 1])
        elif mark[0] == ",":
            groups[-1] = [sum(groups[-1]), 1] if groups[1:] else groups[-1]
        elif mark[0] == "}":
            if not groups[1:]:
                return [text]
            count = sum(groups.pop())
            groups[-1][1] *= count
        else:
            span = int(mark[2]) - int(mark[1]) if mark[1] else ord(mark[4]) - ord(mark[3])
            groups[-1][1] *= abs(span) // (int(mark[5] or 1) or 1) + 1
        if sum(groups[-1]) > MOST_NAMES or len(groups) > _DEEPEST + 1:
            raise ValueError(
                f"the braces in a file's name stand for more than {MOST_NAMES:,} names, or are "
                f"nested more than {_DEEPEST} deep; check the range, or name the files' folder"
            )
    return [text] if groups[1:] else list(braceexpand(text, escape=False))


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
