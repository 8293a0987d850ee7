"""`treadle mcp new`: a server that works, to build on."""

import re
import shlex
import sys
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.core.extras import has_modules

_TEMPLATE = Path(__file__).with_name("template")


def scaffold(folder: Path) -> str:
    """Returns what to do next."""
    if not re.fullmatch(r"[A-Za-z0-9]([\w-]*[A-Za-z0-9])?", folder.name, re.ASCII):
        raise TreadleError("The name is also a Python project's, so use only letters, digits and hyphens.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TreadleError(f"{folder} already exists. Choose another name.")
    folder.mkdir(parents=True, exist_ok=True)
    for template in _TEMPLATE.glob("*.txt"):
        text = template.read_text(encoding="utf-8").replace("NAME", folder.name)
        (folder / template.stem).write_text(text, encoding="utf-8")
    home = folder.absolute()
    python = [sys.executable] if has_modules("mcp") else ["uv", "run", "--project", str(home)]  # one that has the SDK
    command = shlex.join([*python, str(home / "server.py")])
    return (
        f"Wrote {folder}/server.py, with a test.\n"
        f"Test it:  cd {shlex.quote(str(folder))} && uv run pytest\n"
        f"Use it:   treadle mcp add {folder.name} -- {command}"
    )
