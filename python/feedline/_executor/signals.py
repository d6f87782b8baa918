"""An executor survives what is sent to a whole job, but for signals that its dataset handles."""

import _signal  # type: ignore[import-not-found]
import signal
from typing import Any

from feedline import _task_loop


def survive() -> None:
    """Python knows nothing of the task loop's handlers, which stand in for the defaults.

    So when code has set a handler for a while and puts the default back, they go back too.
    """
    set_handler = _signal.signal

    def set_and_survive(number: int, handler: Any, /) -> Any:
        if handler not in (signal.SIG_DFL, signal.default_int_handler, _interrupt):
            return set_handler(number, handler)
        mask = _signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        try:
            return set_handler(number, handler)
        finally:
            _task_loop.survive_job_signal(number)
            _signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    _signal.signal = set_and_survive
    signal.signal(signal.SIGINT, _interrupt)
    _task_loop.survive_job_signals()


def _interrupt(*_: object) -> None:
    """As Python's own handler, which asyncio and Trio would replace with theirs."""
    raise KeyboardInterrupt
