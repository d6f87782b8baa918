"""What stages and CpuPool have in common: a job that is a function, and no dataset."""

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
