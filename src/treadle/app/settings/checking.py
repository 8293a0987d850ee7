"""Finds the wrong values and misspelt keys in a layer of settings."""

from collections.abc import Iterator

import msgspec

from treadle.app.settings.keys import Settings
from treadle.app.settings.layers import Layer
from treadle.app.settings.rules import doubt_about, rules_of_role
from treadle.core.errors import TreadleError
from treadle.core.spelling import slips_among, unknown_key, unknown_keys, wrong_part
from treadle.core.text import suggestion
from treadle.providers.profiles import check_layer

_NO_SLIPS = (("agent",),)  # Claude Code's own, and a letter away from ours


def check(layer: Layer) -> Iterator[str]:
    """Raise for a wrong value, and yield a warning for each key that looks misspelt."""
    try:
        yield from _check(layer)
    except UnicodeEncodeError as error:  # msgspec's, for a key or a choice
        raise TreadleError(f"In {layer.source}, {error.object[:80]!a} holds half of a character.") from None


def _check(layer: Layer) -> Iterator[str]:
    try:
        settings = msgspec.convert(layer.values, Settings)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).removesuffix("`").partition(" - at `$.")
        trail, advice = wrong_part(layer.values, Settings)
        raise TreadleError(f"In {layer.where(trail)}, `{place}` is wrong: {fault}.{advice}") from None
    for pattern, profile in settings.models.items():
        try:
            check_layer(profile, f"`models.{pattern}`")
        except TreadleError as error:
            raise TreadleError(f"In {layer.where(('models', pattern))}, {error}") from None
    for name, role in settings.roles.items():
        doubts = filter(None, map(doubt_about, rules_of_role(name, role, layer.base)))
        yield from (f"In the role {name}, {doubt}" for doubt in doubts)
    yield from _misspelt(layer)


def _misspelt(layer: Layer) -> Iterator[str]:
    for trail, known in unknown_keys(layer.values, Settings):
        if layer.ours:
            if (hint := suggestion(str(trail[-1]), known)) or len(trail) > 1:
                yield unknown_key(layer.where(trail), trail[-1]) + hint
        elif trail not in _NO_SLIPS:
            yield from slips_among(trail[-1:], known, layer.where, trail[:-1])
