"""The permission modes, as a person picks from them."""

from treadle.core.effects import Mode

MODE_NAMES: dict[Mode, str] = {
    "default": "ask first",
    "acceptEdits": "accept edits",
    "auto": "auto mode",
    "plan": "plan mode",
    "dontAsk": "never ask",
    "bypassPermissions": "bypass permissions",
}

_ALWAYS_OFFERED: tuple[Mode, ...] = ("default", "acceptEdits", "auto", "plan")


def modes_to_offer(*chosen: Mode) -> list[Mode]:
    """The sandbox is never one key or click from being off, unless the user has `chosen` that before."""
    return list(dict.fromkeys([*_ALWAYS_OFFERED, *chosen]))
