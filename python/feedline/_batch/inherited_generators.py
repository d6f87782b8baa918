"""Gives a PyDataset's only worker the generators that Keras's fork would have had."""

from feedline._batch import seeding
from feedline._batch.job import DatasetJob
from feedline._batch.seeder import Seeder
from feedline._batch.state_record import generators_in
from feedline._snapshot.generators import is_of_keras


class InheritedGenerators:
    """A worker_init_fn. A fork seeds `random` anew, and Keras's layers must not repeat."""

    def __init__(self, job: DatasetJob, seed: int) -> None:
        self._states = seeding.save_globals()
        self._job = job
        self._seed = seed

    def __call__(self, worker: int) -> None:
        found = generators_in(self._job).items()
        Seeder({path: each for path, each in found if is_of_keras(each)}).seed(self._seed)
        seeding.load_globals(self._states | {"python": seeding.save_globals()["python"]})
