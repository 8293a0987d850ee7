"""Packages that only some users need, and the command that installs them."""

import re
import shlex
import sys
from importlib.util import find_spec

from treadle.core.errors import TreadleError


def has_modules(*modules: str) -> bool:
    """Imports none of them."""
    return all(map(find_spec, modules))


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """`purpose` starts the error's sentence, as in "Search by meaning"."""
    if not has_modules(*modules):
        raise TreadleError(f"{purpose} needs Treadle's `{extra}` extra: {install_command(extra)}")


def install_command(extra: str) -> str:
    """Names the extra's packages, which is right wherever Treadle itself came from."""
    from importlib.metadata import requires

    requirements = (line.partition(";") for line in requires("treadle") or ())
    packages = [name.strip() for name, _, marker in requirements if re.search(f"extra == ['\"]{extra}['\"]", marker)]
    pip = (
        [sys.executable, "-m", "pip", "install"] if find_spec("pip") else ["uv", "pip", "install", "-p", sys.executable]
    )
    return shlex.join([*pip, *packages])
