"""A decoder plugin, a default font and Pillow's switches for odd files hold in workers."""

import io

from PIL import GifImagePlugin, Image, ImageColor, ImageDraw, ImageFile, ImageFont
from torch.utils.data import DataLoader, Dataset


class Flat(ImageFile.ImageFile):
    format = "FLAT"

    def _open(self):
        self._size, self._mode = (2, 1), "L"
        self.tile = [ImageFile._Tile("inverted", (0, 0, 2, 1), 4, ())]


class Inverted(ImageFile.PyDecoder):
    def decode(self, buffer):
        self.set_as_raw(bytes(255 - it for it in buffer))
        return -1, 0


def encoded(kind):
    Image.linear_gradient("L").convert("RGB" if kind == "GIF" else "L").save(
        file := io.BytesIO(), kind
    )
    return file.getvalue()


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        ImageDraw.Draw(text := Image.new("L", (30, 30))).text((0, 0), "a", 255)
        Image.new("RGB", (2, 2), "brand").save(gif := io.BytesIO(), "GIF")
        return {
            "plugin": Image.open(io.BytesIO(b"FLAT\1\2")).tobytes(),
            "cut": sum(Image.open(io.BytesIO(encoded("JPEG")[:-200])).tobytes()),
            "gif": Image.open(gif).mode,
            "text": sum(text.tobytes()),
            "limit": Image.MAX_IMAGE_PIXELS,
            "blocks": Image.core.get_blocks_max(),
        }


if __name__ == "__main__":
    Image.register_open("FLAT", Flat, lambda prefix: prefix[:4] == b"FLAT")
    Image.register_decoder("inverted", Inverted)
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    Image.MAX_IMAGE_PIXELS = None
    GifImagePlugin.LOADING_STRATEGY = GifImagePlugin.LoadingStrategy.RGB_ALWAYS
    ImageDraw.ImageDraw.font = ImageFont.load_default(24)
    ImageColor.colormap["brand"] = "#102030"
    Image.core.set_blocks_max(5)
    seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
    wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
