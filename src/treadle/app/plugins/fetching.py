"""Gets a plugin from a folder, a git address or a marketplace, without running any of it."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from treadle.app.plugins.reading import MANIFEST, MARKETPLACE, PLUGIN_NAME, inside, listed_in
from treadle.core.effects import is_within
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.text import some, suggestion
from treadle.store.jsonfile import read_object, update_object

MOST_BYTES = 1_000_000_000
MOST_FILES = 100_000

_CLONE_SECONDS = 600
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def fetch(source: str, wanted: str | None, scratch: Path) -> tuple[str, Path]:
    """The plugin's name, and a copy of it under `scratch`. `wanted` picks one from a marketplace."""
    top = folder = _folder_or_clone(source, scratch)
    entry: Json = {}
    listed, own = listed_in(top), read_object(top / MANIFEST)
    if listed and (not own or wanted not in (None, own.get("name"))):
        entry = _entry(listed, wanted)
        top, folder = _located(entry, top, scratch)
    manifest = {key: value for key, value in entry.items() if key != "source"} | read_object(folder / MANIFEST)
    name = str(manifest.get("name") or re.sub(r"(\.git)?/*(#.*)?$", "", os.path.abspath(source)).rpartition("/")[2])
    if not re.fullmatch(PLUGIN_NAME, name):
        raise TreadleError(f"{name!r} cannot be a plugin's name. Use up to 64 letters, digits and hyphens.")
    if wanted not in (None, name) and not entry:
        raise TreadleError(f"{shown(source)} is the plugin {name}, and lists no other.")
    _copy(folder, copy := scratch / "plugin", top)
    if entry:
        update_object(copy / MANIFEST, lambda _: manifest)
    return name, copy


def shown(source: str) -> str:
    """The source, without its password or token."""
    return os.path.abspath(source) if os.path.isdir(source) else re.sub(r"(?<=://)[^/]*@", "", source)


def _entry(listed: dict[str, Json], wanted: str | None) -> Json:
    if wanted is None and len(listed) == 1:
        return next(iter(listed.values()))
    if wanted not in listed:
        fault = f"It has no plugin {wanted}.{suggestion(wanted, listed)}" if wanted else "It is a marketplace."
        raise TreadleError(f"{fault} Name one of its plugins after it: {some(list(listed), 200)}.")
    return listed[wanted]


def _located(entry: Json, marketplace: Path, scratch: Path) -> tuple[Path, Path]:
    """The repository that holds a marketplace's plugin, and the plugin's folder in it."""
    match entry.get("source"):
        case str(path):
            match read_object(marketplace / MARKETPLACE):
                case {"metadata": {"pluginRoot": str(base)}} if not path.startswith("./"):
                    path = os.path.join(base, path)
            top = marketplace
        case {"repo": str(address)} | {"url": str(address)} if _is_address(address := _in_full(address)):
            place = entry["source"]
            top = _clone(address, str(place.get("sha") or place.get("ref") or ""), scratch)
            path = str(place.get("path", "."))
        case _:
            raise TreadleError(f"The marketplace gives {entry.get('name')} a source that is no folder or git address.")
    if not (folder := Path(inside(str(top), path))).is_dir():
        raise TreadleError(f"The marketplace puts {entry.get('name')} in {path}, which is not there.")
    return top, folder


def _folder_or_clone(source: str, scratch: Path) -> Path:
    if os.path.isdir(source):
        return Path(source).resolve()
    address, _, ref = source.partition("#")
    if not _is_address(address):
        raise TreadleError(f"{shown(source)} is neither a folder nor a git address such as https://host/name.git.")
    return _clone(address, ref, scratch)


def _in_full(address: str) -> str:
    return f"https://github.com/{address}.git" if re.fullmatch(r"[\w.-]+/[\w.-]+", address) else address


def _is_address(text: str) -> bool:
    return re.match(r"(?:https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:", text) is not None


def _clone(address: str, ref: str, scratch: Path) -> Path:
    """A fetch, since unlike a shallow clone it takes a commit as well as a branch."""
    folder = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    for step in (["init"], ["fetch", "--depth=1", "--", address, ref or "HEAD"], ["checkout", "FETCH_HEAD"]):
        try:
            subprocess.run(["git", *step], cwd=folder, env=env, capture_output=True, timeout=_CLONE_SECONDS, check=True)
        except FileNotFoundError:
            raise TreadleError("git is not installed. Download the plugin, and name its folder.") from None
        except subprocess.TimeoutExpired:
            raise TreadleError(f"{shown(address)} did not arrive within {_CLONE_SECONDS} s.") from None
        except subprocess.CalledProcessError as error:
            said = " ".join(error.stderr.decode(errors="replace").replace(address, shown(address)).split())
            raise TreadleError(f"Cannot fetch {shown(address)}: {said[-500:]}") from None
    return folder


def _copy(folder: Path, copy: Path, top: Path) -> None:
    """A link inside the plugin stays a link. One to elsewhere in its repository becomes a copy."""
    files = size = 0
    waiting = [(folder, copy)]
    while waiting:
        path, target = waiting.pop()
        real = Path(os.path.realpath(path))
        if not is_within(str(real), str(top)):
            raise TreadleError(f"The plugin's {target.relative_to(copy)} is a link to {real}, which is outside it.")
        if path.is_symlink() and real.is_relative_to(folder):
            target.symlink_to(os.path.relpath(copy / real.relative_to(folder), target.parent))
        elif real.is_dir() and real != copy.parent:
            target.mkdir()
            waiting += ((inner, target / inner.name) for inner in real.iterdir() if inner.name != ".git")
        elif real.is_file():
            size += real.stat().st_size
            if size <= MOST_BYTES:
                shutil.copy(real, target)
        if (files := files + 1) > MOST_FILES or size > MOST_BYTES:
            raise TreadleError(f"The plugin is over the limit of {MOST_FILES:,} files or {MOST_BYTES // 10**9} GB.")
