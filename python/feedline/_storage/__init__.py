"""Files by path or URL: finding them, reading ranges of one version, and the disk cache."""

from feedline._storage.files import File, StorageError
from feedline._storage.storage import Storage
from feedline._storage.urls import beside, is_url, name_of, shown

__all__ = [
    "File",
    "Storage",
    "StorageError",
    "beside",
    "is_url",
    "name_of",
    "shown",
]
