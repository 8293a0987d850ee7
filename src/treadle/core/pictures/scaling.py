"""With Pillow, makes any picture into one that every provider accepts."""

import io
import warnings
from typing import BinaryIO

from PIL import Image, ImageOps, UnidentifiedImageError

from treadle.core.errors import TreadleError, describe
from treadle.core.pictures import Fitted, png

LONGEST_SIDE = 2_000  # Anthropic's limit for a request with over 20 pictures
SHORTEST_SIDE = 16  # Qwen refuses a side of 10 or less
LARGEST = 1_500_000  # bytes
MOST_PIXELS = 100_000_000

_READABLE = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_TOO_MANY_PIXELS = f"The picture has over {MOST_PIXELS // 10**6} million pixels. Crop it or scale it down."

warnings.filterwarnings("ignore", module=r"PIL\.")  # it reports each flaw that it works around


def scaled(file: BinaryIO, media_type: str) -> Fitted:
    """An upright PNG or JPEG."""
    try:
        return _fitted(file, media_type)
    except TreadleError:
        raise
    except Image.DecompressionBombError:
        raise TreadleError(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise TreadleError("The picture is damaged. Its header cannot be read.") from None
    except Exception as error:  # a damaged file can raise anything
        raise TreadleError(f"The picture is damaged. {describe(error)}") from None


def _fitted(file: BinaryIO, media_type: str) -> Fitted:
    size = file.seek(0, io.SEEK_END)
    try:
        image: Image.Image = Image.open(file, formats=_READABLE)
    except UnidentifiedImageError:
        file.seek(0)
        if media_type != "image/png":
            raise
        data = file.read()
        if len(sound := data[:8] + b"".join(png.chunks_of(data))) >= size:  # Pillow gives up at any wrong checksum
            raise
        return _fitted(io.BytesIO(sound), media_type)
    original, has_more_frames = image.size, getattr(image, "is_animated", False)
    image.draft(None, (LONGEST_SIDE, LONGEST_SIDE))  # a JPEG can be decoded small
    if image.width * image.height > MOST_PIXELS:
        raise TreadleError(_TOO_MANY_PIXELS)
    image.load()
    is_plain = image.mode in ("1", "L", "P", "RGB", "RGBA") and not (has_more_frames or image.getexif())
    has_room = size <= LARGEST and SHORTEST_SIDE <= min(original) <= max(original) <= LONGEST_SIDE
    if media_type in ("image/png", "image/jpeg") and is_plain and has_room:
        file.seek(0)
        return Fitted(file.read(), media_type, original, original, False)

    lying = image.size
    ImageOps.exif_transpose(image, in_place=True)
    original = original if image.size == lying else (original[1], original[0])
    image = _in_eight_bits(image)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
    if media_type != "image/jpeg" and len(data := _encoded(image, "PNG")) <= LARGEST:
        return Fitted(data, "image/png", original, image.size, has_more_frames)
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    while len(data := _encoded(image, "JPEG")) > LARGEST:
        image.thumbnail((max(image.size) * 3 // 4,) * 2)
    return Fitted(data, "image/jpeg", original, image.size, has_more_frames)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Converting deep grey directly would clip it to white."""
    if image.mode.startswith(("I", "F")):
        image = image.convert("I") if image.mode.startswith("I;") else image
        brightest = image.getextrema()[1]
        assert not isinstance(brightest, tuple)
        image = image.point(lambda level: level * (255 / (brightest or 1)))
    opaque_mode = "L" if image.mode in ("1", "L", "I", "F") else "RGB"
    mode = "RGBA" if image.has_transparency_data else opaque_mode
    return image if image.mode == mode else image.convert(mode)


def _encoded(image: Image.Image, image_format: str) -> bytes:
    """On a fresh canvas, which has none of the file's metadata."""
    canvas = Image.new(image.mode, (max(image.width, SHORTEST_SIDE), max(image.height, SHORTEST_SIDE)), "white")
    canvas.paste(image)
    canvas.save(file := io.BytesIO(), image_format, quality=85, subsampling=0)  # or coloured text would smear
    return file.getvalue()
