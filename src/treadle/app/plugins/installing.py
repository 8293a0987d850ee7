"""Puts a plugin in place, or takes it away."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from treadle.app.plugins.installed import FORMAT_VERSION, folder_of, register, sources_in
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.text import suggestion
from treadle.store.home import make_private_folder
from treadle.store.jsonfile import update_object


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the plugins, so that what was shown is moved into place as it is."""
    with TemporaryDirectory(prefix=".new-", dir=make_private_folder(folder_of(""))) as name:
        yield Path(name).resolve()


def install(name: str, copy: Path, source: str) -> None:
    def change(stored: Json) -> Json:
        sources = sources_in(stored)
        if (folder := folder_of(name)).exists():
            folder.rename(copy.with_name("replaced"))
        copy.rename(folder)
        return {"version": FORMAT_VERSION, "plugins": sources | {name: source}}

    update_object(register(), change)


def remove(name: str) -> None:
    """What it has stored in its data folder is kept."""

    def change(stored: Json) -> Json:
        if name not in (sources := sources_in(stored)):
            advice = suggestion(name, sources) or " One of Claude Code's is turned off in the setting enabledPlugins."
            raise TreadleError(f"Treadle has installed no plugin {name}.{advice}")
        del sources[name]
        return {"version": FORMAT_VERSION, "plugins": sources}

    update_object(register(), change)
    shutil.rmtree(folder_of(name), ignore_errors=True)
