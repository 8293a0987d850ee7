"""Which of a command's flags a run's record may keep."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

_PATHS = ("settings", "mcp_config", "add_dir")
_MAY_HOLD_A_KEY = r'(?i)"(env|args|\w*headers|\w*url|[\w-]*(key|token|secret|password))"\s*:'


def remembered(options: Mapping[str, Any], redact: Callable[[str], str]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The options to store, and the flags that must be given again. A file is remembered by its name."""
    kept, withheld = {}, []
    for name, value in options.items():
        text = "\n".join(map(str, value if isinstance(value, list) else [value]))
        if redact(text) != text or (name in _PATHS and re.search(_MAY_HOLD_A_KEY, text)):
            withheld.append(flag_of(name))
        elif name in _PATHS:
            kept[name] = list(map(_absolute, value)) if isinstance(value, list) else _absolute(value)
        else:
            kept[name] = value
    return kept, tuple(withheld)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _absolute(given: str) -> str:
    return given if given.lstrip().startswith("{") else os.path.abspath(os.path.expanduser(given))
