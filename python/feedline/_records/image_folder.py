"""Lists a remote folder of classes, as pipeline/files/image_folder.cpp lists a local one."""

import posixpath
from collections.abc import Sequence

from feedline import _native, _storage


class Files:
    """In columns, since a snapshot is quick with long lists only if their items are plain."""

    def __init__(self, files: Sequence[_storage.File]) -> None:
        self._columns = [list(column) for column in zip(*files, strict=True)]

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, index: int) -> _storage.File:
        return _storage.File._make(column[index] for column in self._columns)


def list_folder(storage: _storage.Storage, root: str) -> tuple[list[str], Files, list[int]]:
    """The classes, and each sample's file and label."""
    by_class: dict[str, list[tuple[tuple[str, str], _storage.File]]] = {}
    for path, file in storage.walk(root):
        folder, name = posixpath.split(path)
        if folder:
            own = by_class.setdefault(folder.partition("/")[0], [])
            if name.lower().endswith(_native.IMAGE_EXTENSIONS) and not name.startswith("._"):
                own.append(((folder, name), file))
    classes = sorted(name for name, own in by_class.items() if own or name != "__MACOSX")
    if not classes:
        raise FileNotFoundError(
            f"{_storage.shown(root)!r} has no class folders; arrange the images as "
            "ROOT/CLASS/IMAGE, or use ImageList"
        )
    for name in classes:
        if not by_class[name]:
            raise FileNotFoundError(
                f"{name!r} in {_storage.shown(root)!r} is a class folder with no images "
                f"({' '.join(_native.IMAGE_EXTENSIONS)}); add some or remove the folder"
            )
    files = Files([file for name in classes for _, file in sorted(by_class[name])])
    return classes, files, [label for label, name in enumerate(classes) for _ in by_class[name]]
