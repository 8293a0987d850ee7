"""Finds the programs that Treadle itself runs."""

import os
import shutil
import sysconfig
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from treadle.core.effects import is_within

_RUN_STAND_IN = (
    "import sys; sys.path.append(sys.argv[1]); from treadle.host.grep.program import main; sys.exit(main(sys.argv[2:]))"
)
_one_at_a_time = threading.Lock()  # before Python 3.12, a second thread can find sysconfig half loaded


def search_path(env: Mapping[str, str]) -> list[str]:
    return env.get("PATH", os.defpath).split(os.pathsep)


def trusted_program(name: str, env: Mapping[str, str], writable: Sequence[str]) -> str | None:
    """On PATH, or else among the programs that Treadle's own dependencies brought.

    Never one from a folder on PATH that commands can write to, such as the project's .venv/bin.
    """
    folders = [folder for folder in search_path(env) if os.path.isabs(folder)]
    folders = [one for one in folders if not any(is_within(os.path.realpath(one), place) for place in writable)]
    with _one_at_a_time:
        folders += (sysconfig.get_path("scripts", sysconfig.get_preferred_scheme(kind)) for kind in ("prefix", "user"))
    return shutil.which(name, path=os.pathsep.join([*folders, os.defpath]))


def ripgrep_command(program: str | None) -> list[str]:
    """What starts `program`, or the stand-in if there is none."""
    if program:
        return [program]
    from treadle.host.processes import PYTHON

    return [*PYTHON, "-c", _RUN_STAND_IN, str(Path(__file__).parents[2])]
