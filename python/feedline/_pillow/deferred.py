"""What Pillow's own methods find in place of a core. It goes no further than their private helpers.

So Pillow still checks each argument, copies `info` and raises its own errors. A call that is not
the usual one goes on to a real core.
"""

import dataclasses
import functools
import operator
from typing import Any

from PIL import Image

from feedline._pillow import checks, cores, operations, plans
from feedline._pillow.cores import Core, Size
from feedline._pillow.plans import Origin, Planned

_FLIPS: dict[int, tuple[bool, bool]] = {
    Image.Transpose.FLIP_LEFT_RIGHT: (True, False),
    Image.Transpose.FLIP_TOP_BOTTOM: (False, True),
    Image.Transpose.ROTATE_180: (True, True),
}
_LEAST_PIXELS = 48 * 48  # Pillow resizes a smaller image sooner than it could be copied out.


class StandIn:
    """For a core that exists. Some of its methods are quicker."""

    size: Size

    def __init__(self, core: Core) -> None:
        self.core = core

    def resize(self, *arguments: Any) -> Any:
        match arguments:
            case ((width, height), int() as by, tuple() as box) if (
                by in plans.FILTERS
                and box == (0, 0, *self.size)
                and cores.fits(size := (width, height))
                and size != self.size
            ):
                for order in (True, False):
                    if checks.resizes(by, order) and (planned := self._branch()):
                        return Deferred(planned.resize(size, plans.FILTERS[by], order))
        return self.core.resize(*arguments)

    def convert(self, *arguments: Any) -> Any:
        core = self.core
        if len(arguments) in (1, 2) and "HSV" in (core.mode, arguments[0]) and checks.converts():
            return operations.convert(core, *arguments) or core.convert(*arguments)
        return core.convert(*arguments)

    def filter(self, *arguments: Any) -> Core:
        is_ours = len(arguments) == 4 and checks.filters()
        made = is_ours and operations.filter_3x3(self.core, *arguments)
        return made or self.core.filter(*arguments)

    def _transform(self, method: str, box: Any, source: Any, *rest: Any) -> None:
        arguments = box, source.core if isinstance(source, StandIn) else source, *rest
        is_ours = len(rest) == 4 and checks.transforms(method)
        if not (is_ours and operations.transform(self.core, *arguments)):
            getattr(self.core, method)(*arguments)

    transform = functools.partialmethod(_transform, "transform")
    transform2 = functools.partialmethod(_transform, "transform2")  # Before Pillow 11.

    def _branch(self) -> Planned | None:
        """Its pixels are copied, since the image may be drawn on next."""
        core = self.core
        if not cores.is_rgb(core) or len(core) < _LEAST_PIXELS:
            return None
        return plans.of_core(core)


# The rest are the core's own. With __getattr__, Python would be slower to find every attribute.
for _name in dir(cores.CORE):
    if not (_name.startswith("_") or hasattr(StandIn, _name)):
        setattr(StandIn, _name, property(operator.attrgetter(f"core.{_name}")))


class Deferred(StandIn):
    """For a core that is made when it is first needed. It belongs to one image.

    Once `core` has been read it may be drawn on, so from then on the image must use only that. A
    dataset may keep the image, so it never holds more than its pixels would take, and it is made
    when a second image is derived from it.
    """

    mode, size, readonly = "", (0, 0), 0  # In place of the core's.

    def __init__(self, planned: Planned) -> None:
        self._planned: Planned | None = planned  # Until its core is made.
        self._has_branched = self.is_made = False
        self.mode, self.size = planned.mode, planned.size
        if planned.plan is not None and planned.is_smaller_than_its_source:
            self.packed()

    @property
    def core(self) -> Core:
        if (planned := self._planned) is not None:
            # Of two threads that come here at once, both get the same core.
            vars(self).setdefault("core", planned.to_core())
            self.is_made, self._planned = True, None
        return vars(self)["core"]

    def packed(self) -> bytes | None:
        """None once its core is made."""
        if (planned := self._planned) is None or self.is_made:
            return None
        packed = planned.render()
        self._planned = Planned.of(Origin(packed, planned.size), planned.mode, planned.fourth)
        return packed

    def pixel_access(self, *arguments: Any) -> "PixelAccess":
        return PixelAccess(self, arguments)

    def copy(self) -> Any:
        return Deferred(planned) if (planned := self._first_branch()) else self.core.copy()

    def crop(self, box: tuple[int, int, int, int]) -> Any:
        (left, top, right, bottom), (width, height) = box, self.size
        is_inside = 0 <= left < right <= width and 0 <= top < bottom <= height
        if is_inside and (planned := self._first_branch()):
            return Deferred(planned.crop(left, top, (right - left, bottom - top)))
        return self.core.crop(box)

    def transpose(self, method: Any) -> Any:
        if isinstance(method, int) and method in _FLIPS and (planned := self._first_branch()):
            return Deferred(planned.flip(*_FLIPS[method]))
        return self.core.transpose(method)

    def convert(self, *arguments: Any) -> Any:
        match arguments:
            case ("RGB", int()) if self.mode == "L" and (planned := self._first_branch()):
                return Deferred(dataclasses.replace(planned, mode="RGB", fourth=255))
        return super().convert(*arguments)

    def _branch(self) -> Planned | None:
        planned = self._first_branch()
        if planned is not None and planned.plan is not None and not planned.fourth:
            self.packed()  # It is resized, and a pyramid would make each level again and again.
            return self._planned
        return planned or super()._branch()

    def _first_branch(self) -> Planned | None:
        is_first, self._has_branched = not self._has_branched, True
        return self._planned if is_first and not self.is_made else None


class PixelAccess:
    """What load() gives for a deferred image. Most callers drop it, so it makes no pixels yet."""

    def __init__(self, deferred: Deferred, arguments: tuple[Any, ...]) -> None:
        self._deferred, self._arguments = deferred, arguments

    def __getitem__(self, place: Any) -> Any:
        return self._real[place]

    def __setitem__(self, place: Any, colour: Any) -> None:
        self._real[place] = colour

    @functools.cached_property
    def _real(self) -> Any:
        return self._deferred.core.pixel_access(*self._arguments)
