"""Packages that only some users need, and the command that installs them."""

import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from treadle.core.errors import TreadleError


def has_modules(*modules: str) -> bool:
    """Whether all of them are installed. None is imported."""
    return all(map(find_spec, modules))


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """`purpose` starts the error's sentence, as in "Search by meaning"."""
    if not has_modules(*modules):
        raise TreadleError(lacking(extra, purpose))


def lacking(extra: str, purpose: str) -> str:
    return f"{purpose} needs Treadle's `{extra}` extra: {install_command(extra)}"


def extras_installed() -> dict[str, bool]:
    from importlib.metadata import Distribution

    def is_installed(requirement: str) -> bool:
        return any(Distribution.discover(name=re.split(r"[^\w.-]", requirement)[0]))

    return {name: all(map(is_installed, needs)) for name, needs in _requirements().items() if name not in ("", "all")}


def install_command(extra: str) -> str:
    """A command that an upgrade does not undo. It never names Treadle alone, which would fetch a namesake on PyPI."""
    home = Path(sys.prefix)
    packages = requirements(extra)
    if not packages:
        return f"pip install '.[{extra}]' in a clone"  # run from source, with no record of what an extra holds
    if (home / "uv-receipt.toml").exists() and _source("treadle"):
        return shlex.join(["uv", "tool", "install", *_tool_arguments(home / "uv-receipt.toml", extra)])
    if (home / "pipx_metadata.json").exists():
        return shlex.join(["pipx", "inject", home.name, *packages])
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *packages])
    return shlex.join(["uv", "pip", "install", "-p", sys.executable, *packages])


def requirements(extra: str = "") -> list[str]:
    """The packages that an extra needs, or with no extra, those of the plain install."""
    return _requirements().get(extra, [])


def _requirements() -> dict[str, list[str]]:
    from importlib.metadata import PackageNotFoundError, requires

    try:
        lines = requires("treadle") or []
    except PackageNotFoundError:
        return {}
    by_extra: dict[str, list[str]] = {}
    for line in lines:
        found = re.fullmatch(r"""(.*?) *;.*extra == ['"](.*?)['"].*""", line)
        by_extra.setdefault(found[2] if found else "", []).append(found[1] if found else line)
    return by_extra


def _tool_arguments(receipt: Path, extra: str) -> list[str]:
    """uv keeps only what its latest `tool install` names, so this repeats all that the last one did."""
    import tomllib

    tool = tomllib.loads(receipt.read_text(encoding="utf-8"))["tool"]
    arguments = ["--python", tool["python"]] if "python" in tool else []
    if tool.get("options", {}).get("compile-bytecode"):
        arguments.append("--compile-bytecode")
    for one in tool["requirements"]:
        name = one["name"]
        extras = sorted({*one.get("extras", ()), *([extra] if name == "treadle" else [])})
        spelt = f"{name}[{','.join(extras)}]" if extras else name
        spelt += f" @ {source}" if (source := _source(name)) else one.get("specifier", "")
        if name == "treadle":
            arguments += ["--editable", spelt] if "editable" in one else [spelt]
        else:
            arguments += ["--with-editable" if "editable" in one else "--with", spelt]
    return arguments


def _source(package: str) -> str:
    """The address that it was installed from (PEP 610). Empty if that was an index."""
    import json
    from importlib.metadata import Distribution

    found = next(iter(Distribution.discover(name=package)), None)
    origin = json.loads((found and found.read_text("direct_url.json")) or "{}")
    address: str = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        address = "@".join(filter(None, (f"{vcs['vcs']}+{address}", vcs.get("requested_revision"))))
    return address + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")
