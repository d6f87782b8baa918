"""feedline.patch(). Every Python that a patched one starts imports this, so it imports little."""

import dataclasses
import json
import os
from pathlib import Path

from feedline._isolation import PATCH_VARIABLE
from feedline._patch import hooks
from feedline._routing_options import Options

_SITE = str(Path(__file__).with_name("site"))


def patch(
    *,
    broker: str | None = None,
    on_error: str | None = None,
    sample_timeout: float | None = None,
    seeding: str | None = None,
    native: bool | None = None,
    workers: int | None = None,
) -> None:
    """Routes every multi-process DataLoader, StatefulDataLoader and PyDataset through feedline.

    It holds here and in the Python processes that this one starts. With `workers`, each routed
    loader runs as if that were its `num_workers`. The other options are those of
    feedline.torch.DataLoader. One that is left out keeps the value of an earlier call.
    """
    given = Options(broker, None, on_error, sample_timeout, seeding, native=native, workers=workers)
    hooks.patched = given.over(hooks.patched)
    hooks.install()
    os.environ.update(environment(hooks.patched))


def environment(chosen: Options) -> dict[str, str]:
    """The variables under which a new Python is patched."""
    others = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    path = [_SITE, *(entry for entry in others if entry != _SITE)] if any(others) else [_SITE]
    given = {name: value for name, value in dataclasses.asdict(chosen).items() if value is not None}
    return {PATCH_VARIABLE: json.dumps(given), "PYTHONPATH": os.pathsep.join(path)}


def inherit() -> None:
    hooks.patched = Options(**json.loads(os.environ[PATCH_VARIABLE]))
    hooks.install()
