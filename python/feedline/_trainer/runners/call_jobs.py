"""What stages and CpuPool have in common: a job that is a function, and no dataset."""

import math
import secrets
from typing import Any

from feedline import _native
from feedline._batch import packing
from feedline._batch.calls import CallTask
from feedline._batch.packing import Unpacker
from feedline._batch.results import BatchResult
from feedline._errors import Error
from feedline._trainer.runners.inputs import Input
from feedline._trainer.runners.runner import Answer, Runner


def spare_input(runner: Runner) -> Input:
    try:
        return runner.spare_inputs.pop()
    except IndexError:
        return Input()


def outcome(answer: Answer | str, runner: Runner) -> tuple[BatchResult, Unpacker | None]:
    if isinstance(answer, str):
        return BatchResult(None, None, Error(answer)), None
    if answer.reply.setup_error is not None:
        runner.discard()
        return BatchResult(None, None, answer.reply.setup_error), None
    return answer.reply.results[0], answer.unpacker


def call(
    runner: Runner, context: _native.LoaderContext, value: object, stall_seconds: float = math.inf
) -> Any:
    """Gives the job's function this value, and waits for its result."""
    given = spare_input(runner)
    given.write(value, packing.Packer(runner.class_table))
    queue = runner.queue(_native.Stopwatch(context, stall_seconds))
    queue.supply(CallTask(given.serial, 0, secrets.randbits(62)), 1, given)
    answer = queue.peek(lambda _: "a call")
    assert answer is not None
    runner.spare_inputs.append(given)
    result, unpacker = outcome(answer, runner)
    if result.error is None and unpacker is not None:
        return unpacker.unpack(result.value)
    try:
        raise result.error
    finally:
        del answer, result, unpacker, queue, runner  # The error's traceback keeps this frame.
