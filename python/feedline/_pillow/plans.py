"""Images whose pixels are not made yet. Nothing here is ever changed, so images share it freely."""

import dataclasses
from typing import NamedTuple

from PIL import Image

from feedline import _pixels
from feedline._pillow import cores
from feedline._pillow.cores import Core, Size

FILTERS: dict[int, _pixels.Filter] = {
    Image.Resampling.BILINEAR: _pixels.Filter.bilinear,
    Image.Resampling.BICUBIC: _pixels.Filter.bicubic,
    Image.Resampling.LANCZOS: _pixels.Filter.lanczos,
    Image.Resampling.BOX: _pixels.Filter.box,
}


def decode_with_pillow(file: bytes, size: Size, mode: str) -> Core:
    return Image.frombytes(mode, size, file, "jpeg", mode, "").im


class Origin(NamedTuple):
    content: bytes  # A JPEG that is known to be plain, or else packed pixels.
    size: Size
    is_jpeg: bool = False


@dataclasses.dataclass(slots=True)
class Planned:
    source: Origin
    plan: _pixels.Plan | None  # None takes all of the source as it is.
    size: Size
    mode: str  # "RGB", or "L" if its three channels are equal and one is wanted.
    fourth: int  # The byte that Pillow would have after each pixel's three.

    @classmethod
    def of(cls, source: Origin, mode: str = "RGB", fourth: int = 255) -> "Planned":
        return cls(source, None, source.size, mode, fourth)

    @property
    def is_smaller_than_its_source(self) -> bool:
        return 3 * self.size[0] * self.size[1] < len(self.source.content)

    def crop(self, left: int, top: int, size: Size) -> "Planned":
        plan = self._plan().crop(left, top, *size)
        return Planned(self.source, plan, size, self.mode, self.fourth)

    def resize(self, size: Size, by: _pixels.Filter, may_start_along_y: bool) -> "Planned":
        plan = self._plan().resize(*size, by, may_start_along_y)
        return Planned(self.source, plan, size, self.mode, 0)

    def flip(self, left_right: bool, top_bottom: bool) -> "Planned":
        plan = self._plan().flip(left_right, top_bottom)
        return Planned(self.source, plan, self.size, self.mode, self.fourth)

    def render(self) -> bytes:
        """Its packed pixels."""
        content, size, is_jpeg = self.source
        if is_jpeg:
            try:
                return _pixels.render_jpeg(content, self._plan())
            except RuntimeError:  # The data is damaged, and Pillow makes up what is missing.
                content = cores.read_packed(decode_with_pillow(content, size, "RGB"))
        return content if self.plan is None else _pixels.render(content, *size, self.plan)

    def _plan(self) -> _pixels.Plan:
        return self.plan or _pixels.Plan(*self.size)

    def to_core(self) -> Core:
        _pixels.unpack(self.render(), self.fourth, pixels := cores.empty(self.size))
        return cores.make(pixels) if self.mode == "RGB" else cores.view(pixels, "RGB").getband(0)


def of_core(core: Core) -> Planned:
    """It is RGB, and its pixels are copied."""
    return Planned.of(Origin(cores.read_packed(core), core.size))
