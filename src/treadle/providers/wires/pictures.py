"""A stored picture, in the form that requests carry."""

from collections.abc import Callable
from functools import lru_cache

from treadle.core.messages import Json, Picture, Turn
from treadle.providers.profiles import Profile
from treadle.store.log import picture_file

_UNSEEN = "[The user attached a picture that you cannot see.]"


def picture_parts(
    turn: Turn, profile: Profile, part: Callable[[str, str], Json], text: Callable[[str], Json]
) -> list[Json]:
    """`part` takes a media type and base64. A picture that is gone, or that the model cannot see, becomes words."""
    encoded = ((picture, _base64(picture) if "image" in profile.takes else "") for picture in turn.pictures)
    return [part(one.media_type, data) if data else text(_UNSEEN) for one, data in encoded]


def words_of(turn: Turn) -> list[str]:
    """For a model that takes only text."""
    return [*(_UNSEEN for _ in turn.pictures), *turn.texts]


def _base64(picture: Picture) -> str:
    try:
        return _encoded(picture)
    except OSError:
        return ""


@lru_cache(maxsize=32)
def _encoded(picture: Picture) -> str:
    from base64 import b64encode

    return b64encode(picture_file(picture).read_bytes()).decode()
