"""Images whose pixels are not made yet. Nothing here is ever changed, so images share it freely."""

import dataclasses

from PIL import Image

from feedline import _pixels
from feedline._pillow import cores
from feedline._pillow.cores import Core, Pixels, Size

FILTERS: dict[int, _pixels.Filter] = {
    Image.Resampling.BILINEAR: _pixels.Filter.bilinear,
    Image.Resampling.BICUBIC: _pixels.Filter.bicubic,
    Image.Resampling.LANCZOS: _pixels.Filter.lanczos,
    Image.Resampling.BOX: _pixels.Filter.box,
}


def decode_with_pillow(file: bytes, size: Size, mode: str) -> Core:
    return Image.frombytes(mode, size, file, "jpeg", mode, "").im


@dataclasses.dataclass(slots=True)
class Planned:
    source: bytes | Pixels  # A JPEG file that is known to be plain, or packed pixels.
    source_size: Size
    plan: _pixels.Plan | None  # None takes all of the source as it is.
    size: Size
    mode: str  # "RGB", or "L" if its three channels are equal and one is wanted.
    fourth: int  # The byte that Pillow would have after each pixel's three.

    @classmethod
    def of(cls, source: bytes | Pixels, size: Size, mode: str, fourth: int = 255) -> "Planned":
        return cls(source, size, None, size, mode, fourth)

    @property
    def is_smaller_than_its_source(self) -> bool:
        source, (width, height) = self.source, self.size
        return 3 * width * height < (len(source) if isinstance(source, bytes) else source.size)

    def crop(self, left: int, top: int, size: Size) -> "Planned":
        plan = self._plan().crop(left, top, *size)
        return Planned(self.source, self.source_size, plan, size, self.mode, self.fourth)

    def resize(self, size: Size, by: _pixels.Filter, may_start_along_y: bool) -> "Planned":
        plan = self._plan().resize(*size, by, may_start_along_y)
        return Planned(self.source, self.source_size, plan, size, self.mode, 0)

    def flip(self, left_right: bool, top_bottom: bool) -> "Planned":
        plan = self._plan().flip(left_right, top_bottom)
        return Planned(self.source, self.source_size, plan, self.size, self.mode, self.fourth)

    def render(self) -> Pixels:
        """Packed. It may be the source itself."""
        source = self.source
        if self.plan is None and not isinstance(source, bytes):
            return source
        out = cores.empty(self.size, 3)
        if isinstance(source, bytes):
            try:
                _pixels.render_jpeg(source, self._plan(), out)
                return out
            except RuntimeError:  # The data is damaged, and Pillow makes up what is missing.
                source = cores.read_packed(decode_with_pillow(source, self.source_size, "RGB"))
        _pixels.render(source, self._plan(), out)
        return out

    def _plan(self) -> _pixels.Plan:
        return self.plan or _pixels.Plan(*self.size)

    def to_core(self, packed: Pixels) -> Core:
        _pixels.unpack(packed, self.fourth, pixels := cores.empty(self.size))
        return cores.make(pixels) if self.mode == "RGB" else cores.view(pixels, "RGB").getband(0)
