"""Makes a picture into one that providers accept: with Pillow any picture, and without it the usual ones."""

import io
from typing import BinaryIO, NamedTuple

from treadle.core.errors import TreadleError
from treadle.core.extras import has_modules
from treadle.core.media import media_type_of


class Fitted(NamedTuple):
    data: bytes
    media_type: str
    original: tuple[int, int]  # width and height
    shown: tuple[int, int]
    has_more_frames: bool


def fitted(picture: bytes | BinaryIO) -> Fitted:
    """Without a camera's data on where it was taken. One that is fit stays as it is."""
    file = io.BytesIO(picture) if isinstance(picture, bytes) else picture
    file.seek(0)
    media_type = media_type_of(file.read(64))
    if not media_type.startswith("image/") or media_type == "image/heic":
        raise TreadleError("A picture must be PNG, JPEG, GIF, WebP, BMP, TIFF or AVIF.")
    if has_modules("PIL"):
        from treadle.core.pictures.scaling import scaled

        return scaled(file, media_type)
    from treadle.core.pictures.trimming import trimmed

    return trimmed(file, media_type)
