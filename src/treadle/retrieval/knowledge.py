"""The folders of documents that the user has added to a project's index."""

import os
from collections.abc import Callable
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.retrieval import knowledge_file
from treadle.store.formats import refuse_newer
from treadle.store.jsonfile import read_object, update_object

FORMAT_VERSION = 1


def knowledge_folders(root: Path) -> list[Path]:
    return _folders(read_object(knowledge_file(root)), root)


def is_in_place(folder: Path) -> bool:
    """It was stored by its real path. A link on the way to it is newer, and may be a command's."""
    return os.path.realpath(folder) == str(folder) and os.path.isdir(folder)


def add_folder(root: Path, folder: Path) -> None:
    if not folder.is_dir():
        raise TreadleError(f"{folder} is not a folder. Name one that holds the documents.")
    _change(root, lambda folders: list(dict.fromkeys([*folders, folder])))


def remove_folder(root: Path, folder: Path) -> None:
    if folder not in (folders := knowledge_folders(root)):
        raise TreadleError(f"{folder} was not added. Those that were: {', '.join(map(str, folders)) or 'none'}.")
    _change(root, lambda folders: [one for one in folders if one != folder])


def _change(root: Path, change: Callable[[list[Path]], list[Path]]) -> None:
    def changed(old: Json) -> Json:
        return old | {"version": FORMAT_VERSION, "folders": list(map(str, change(_folders(old, root))))}

    update_object(knowledge_file(root), changed)


def _folders(stored: Json, root: Path) -> list[Path]:
    names = stored.get("folders", [])
    refuse_newer(knowledge_file(root), stored.get("version"), FORMAT_VERSION)
    if not isinstance(names, list) or not all(isinstance(name, str) and name.startswith("/") for name in names):
        raise TreadleError(f'In {knowledge_file(root)}, "folders" must be a list of absolute paths.')
    return list(map(Path, names))
