"""What stages and CpuPool have in common: a job that is a function, and no dataset."""

from collections.abc import Callable
from typing import Any

from feedline import _native
from feedline._batch.job import Job, Made
from feedline._batch.packing import Unpacker
from feedline._errors import Error
from feedline._trainer.python_jobs.epoch import growth_limit_bytes
from feedline._trainer.python_jobs.inputs import Input
from feedline._trainer.python_jobs.runner import Answer, Runner


def describe(
    function: Callable[[Any], Any], desk: _native.Desk, shard: tuple[int, int], samples: int | None
) -> Job:
    """A call may take as long as `samples` may, under a sample_timeout."""
    return Job(
        dataset=None,
        collate_fn=None,
        worker_init_fn=None,
        is_stream=False,
        batch_size=samples,
        drop_last=False,
        on_error="raise",
        seed=0,
        rank=shard[0],
        world_size=shard[1],
        num_workers=desk.executors,
        growth_limit_bytes=growth_limit_bytes(desk),
        function=function,
    )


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
