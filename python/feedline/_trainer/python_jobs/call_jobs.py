"""What stages and CpuPool have in common: a job that is a function, and no dataset."""

import math
import secrets
from typing import Any

from feedline import _native
from feedline._batch import packing
from feedline._batch.job import Made
from feedline._batch.packing import Unpacker
from feedline._errors import Error
from feedline._trainer.python_jobs.inputs import Input
from feedline._trainer.python_jobs.runner import Answer, Runner


def spare_input(runner: Runner) -> Input:
    try:
        return runner.spare_inputs.pop()
    except IndexError:
        return Input()


def outcome(answer: Answer | str, runner: Runner) -> tuple[Made, Unpacker | None]:
    if isinstance(answer, str):
        return Made(None, None, Error(answer)), None
    if answer.reply.setup_error is not None:
        runner.discard()
        return Made(None, None, answer.reply.setup_error), None
    return answer.reply.made[0], answer.unpacker


def call(runner: Runner, desk: _native.Desk, value: object, stall_seconds: float = math.inf) -> Any:
    """Gives the job's function this value, and waits for its result."""
    given = spare_input(runner)
    given.write(value, packing.Packer(runner.namesakes))
    queue = runner.queue(_native.Stopwatch(desk, stall_seconds))
    queue.supply((given.serial, 0, secrets.randbits(62)), 1, given)
    answer = queue.peek(lambda _: "a call")
    assert answer is not None
    runner.spare_inputs.append(given)
    made, unpacker = outcome(answer, runner)
    if made.error is None and unpacker is not None:
        return unpacker.unpack(made.value)
    try:
        raise made.error
    finally:
        del answer, made, unpacker, queue, runner  # The error's traceback keeps this frame.
