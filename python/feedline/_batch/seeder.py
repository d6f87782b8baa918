"""Seeds all of a job's generators for a batch. Saved state depends on which seed each one gets."""

from collections.abc import Mapping, Sequence
from typing import Any

import xxhash

from feedline._batch import seeding
from feedline._batch.job import Job
from feedline._batch.state_record import generators_in
from feedline._snapshot import generators

# For each generator to which worker_init_fn has given a seed of its own, the state that followed.
Fixed = Mapping[str, int]


def name_globals() -> dict[str, Any]:
    return {getter.__name__: getter() for getter in generators.global_ones().values()}


def name_generators(job: Job, held: Sequence[Any]) -> dict[str, Any]:
    """Those that its snapshot has `held` by their numbers, and any others by their paths.

    Whether a snapshot has a Keras layer's depends on how the layer travels, so none is numbered.
    """
    numbered = [each for each in held if not generators.is_of_keras(each)]
    named = {str(number): each for number, each in enumerate(numbered)}
    named |= generators_in(job, numbered)
    known = set(map(id, named.values()))
    named |= {f"keras {number}": each for number, each in enumerate(held) if id(each) not in known}
    return {name: each for name, each in named.items() if generators.has_state(each)}


class Seeder:
    """Generators that are equal when it is made, as for an image and its mask, stay equal."""

    def __init__(self, named: Mapping[str, Any]) -> None:
        self.generators = list(named.values())
        self._by_name = {**name_globals(), **named}
        self._numbers: list[int] = []
        self._seeds: dict[int, int] = {}  # The last of each, by its id.
        firsts: dict[int, int] = {}
        for name, generator in named.items():
            number = int(name) if name.isdecimal() else xxhash.xxh3_64_intdigest(name.encode())
            self._numbers.append(firsts.setdefault(seeding.fingerprint(generator), number))

    def seed(self, seed: int, fixed: Fixed | None = None, place: Sequence[int] = ()) -> None:
        """The fixed generators' seeds follow from `place` instead."""
        seeding.seed_globals(seed)
        seeding.swap_keras_global()
        for generator, number in zip(self.generators, self._numbers, strict=True):
            self._seed_one(generator, seeding.derive(seed, number))
        for name, state in (fixed or {}).items():
            if name in self._by_name:
                self._seed_one(self._by_name[name], seeding.derive(state, *place))

    def was_drawn_from(self, generator: Any) -> bool:
        """Since it was seeded. Its state is lost."""
        if (seed := self._seeds.get(id(generator))) is None:
            return False
        reached = seeding.fingerprint(generator)
        seeding.seed_one(generator, seed)
        return seeding.fingerprint(generator) != reached

    def _seed_one(self, generator: Any, seed: int) -> None:
        self._seeds[id(generator)] = seed
        seeding.seed_one(generator, seed)
