"""The modules whose state belongs to one process, and so never follows the trainer.

What a fork would have of them, where it matters, is in settings.py. The project's own patches to
their functions do travel.
"""

import functools

# They serve the person at the keyboard, or join a launcher's job when they are imported.
_NOT_IMPORTED = """
    IPython _pydev_bundle _pydevd_bundle _pytest antigravity bdb comm coverage debugpy execnet
    feedline ipykernel jedi jupyter_client mpi4py pdb pluggy prompt_toolkit pydevd pytest
    pytest_timeout readline rlcompleter this xdist
"""
_INTERPRETER = """
    _distutils_hack _frozen_importlib _frozen_importlib_external _sitebuiltins _warnings
    _ctypes _weakrefset cloudpickle ctypes encodings importlib inspect linecache logging os
    platform posix re site sys sysconfig tempfile typing typing_extensions warnings weakref
    _csv zipimport
"""
_THREADS_AND_PROCESSES = """
    _thread asyncio atexit concurrent multiprocess multiprocessing numexpr psutil signal subprocess
    threading tornado tqdm traitlets zmq torch.distributed torch.multiprocessing
    torch.utils.data._utils.signal_handling torch.utils.data._utils.worker
"""
_DEVICES_AND_COMPILERS = """
    cupy jax jaxlib llvmlite numba torch_xla triton keras.src.backend.torch.core
    tensorflow.python.eager torch._classes torch._dynamo torch._functorch torch._guards
    torch._inductor torch._ops torch._subclasses torch.accelerator torch.cuda torch.fx torch.mps
    torch.mtia torch.xpu
"""

_UNWANTED = frozenset(_NOT_IMPORTED.split())
_STAYING = _UNWANTED.union((_INTERPRETER + _THREADS_AND_PROCESSES + _DEVICES_AND_COMPILERS).split())

# torch imports them for its compiler, and their state differs from one import to the next.
ONLY_IF_NAMED = frozenset({"mpmath", "sympy"})


@functools.cache
def stays(module: str) -> bool:
    return module in _STAYING or ("." in module and stays(module.rpartition(".")[0]))


def is_wanted(package: str) -> bool:
    """Whether executors import it merely because the trainer has."""
    return package not in _UNWANTED
