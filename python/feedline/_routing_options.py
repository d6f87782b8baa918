"""What feedline adds to a framework's own loader."""

import dataclasses
import numbers

from feedline._stage import Stage

_CHOICES = {"on_error": ("raise", "skip", "replace"), "seeding": ("batch", "torch")}


@dataclasses.dataclass(frozen=True)
class Options:
    """None leaves one to patch(), and then to its default."""

    broker: str | None = None
    device: object = None
    on_error: str | None = None
    sample_timeout: float | None = None
    seeding: str | None = None
    stages: tuple[Stage, ...] | None = None
    native: bool | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")
        if not isinstance(self.native, bool | None):
            raise TypeError(f"native must be True or False, got {self.native!r}")
        if not isinstance(self.broker, str | None):
            raise TypeError(f"broker must be a string or None, got {self.broker!r}")
        if (workers := self.workers) is not None:
            if isinstance(workers, bool) or not isinstance(workers, numbers.Integral):
                raise TypeError(f"workers must be an integer, got {workers!r}")
            if int(workers) < 1:
                raise ValueError(f"workers must be at least 1, got {workers!r}")
            object.__setattr__(self, "workers", int(workers))
        if (seconds := self.sample_timeout) is not None:
            if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
                raise TypeError(f"sample_timeout must be a number of seconds, got {seconds!r}")
            if not float(seconds) > 0:
                raise ValueError(f"sample_timeout must be above 0 seconds, got {seconds!r}")
            object.__setattr__(self, "sample_timeout", float(seconds))

    def needs_routing(self) -> bool:
        """Whether it asks for something that a framework's own iterator does not have."""
        return self.device is not None or self.on_error != "raise" or bool(self.stages)

    def over(self, lower: "Options | None") -> "Options":
        given = {name: value for name, value in vars(self).items() if value is not None}
        return dataclasses.replace(lower or Options(), **given)


DEFAULTS = Options(on_error="raise", seeding="torch", native=True)
