"""A data loader whose workers are fresh, CPU-only processes."""

from feedline import ops, sources
from feedline._errors import Error, SampleError
from feedline._trainer.loader import Loader

__all__ = ["Error", "Loader", "SampleError", "ops", "sources"]
