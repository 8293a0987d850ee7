"""Finds a model's GGUF file, and fetches or converts it the first time."""

import re
import shutil
from pathlib import Path

from treadle.core import threads
from treadle.core.errors import TreadleError
from treadle.core.events import Progress
from treadle.core.protocols import Publish
from treadle.core.text import suggestion
from treadle.host.download import Remote
from treadle.providers.hub import REPOSITORY_NAME, Hub
from treadle.providers.local.catalogue import CATALOGUE, PREFERRED_QUANTS, Entry
from treadle.providers.requirements import require_disk, require_memory, require_modules, size_text
from treadle.store.formats import refuse_newer
from treadle.store.jsonfile import read_object, update_object

FORMAT_VERSION = 1

_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_CONVERTED_SHARE = 0.31  # of the size of 16-bit weights


class Weights:
    """`name` is empty for the default, or a catalogue name, a hub repository or the path of a GGUF file."""

    def __init__(self, name: str, folder: Path) -> None:
        self._folder = folder
        self._choice = folder / "default.json"
        self._is_default = not name
        self._file = Path(name).expanduser().resolve() if name.lower().endswith(".gguf") else None
        if self._file and not self._file.is_file():
            raise TreadleError(f"There is no model file {self._file}.")
        self._candidates = [] if self._file else _candidates(name or self._remembered())
        self.name = str(self._file or "")  # empty until the model is chosen
        if len(self._candidates) == 1:
            self.name = self._candidates[0].name

    def ready(self) -> Path | None:
        if self._file:
            return self._file
        path = self._path(self._candidates[0])
        return path if len(self._candidates) == 1 and path.exists() else None

    async def fetch(self, hub: Hub, publish: Publish) -> Path:
        """Use the first candidate that the hub serves. The default is remembered, so that it stays the same."""
        for entry in self._candidates:
            if not self._path(entry).exists():
                files = await hub.files(entry.repository)
                if files is None:
                    continue
                await self._fetch(entry, files, hub, publish)
            if self._is_default:
                self._remember(entry.name)
                publish(Progress(f"The local model is {entry.name}, from {entry.repository}."))
            self._candidates, self.name = [entry], entry.name
            return self._path(entry)
        raise hub.not_served(" or ".join(entry.repository for entry in self._candidates))

    def _remember(self, name: str) -> None:
        update_object(self._choice, lambda _: {"version": FORMAT_VERSION, "model": name})

    def _remembered(self) -> str:
        stored = read_object(self._choice)
        refuse_newer(self._choice, stored.get("version"), FORMAT_VERSION)
        return str(stored.get("model", ""))

    def _path(self, entry: Entry) -> Path:
        return self._folder / "models" / f"{entry.repository.replace('/', '--')}.gguf"

    async def _fetch(self, entry: Entry, files: dict[str, Remote], hub: Hub, publish: Publish) -> None:
        target = self._path(entry)
        staging = target.with_suffix(".download")
        staging.mkdir(parents=True, exist_ok=True)
        gguf = _best_gguf(files)
        names = [gguf] if gguf else [name for name in files if name.endswith(".safetensors") or name in _DESCRIPTIONS]
        total = sum(files[name].size for name in names)
        if not gguf:
            if not {*_DESCRIPTIONS[:2]} <= {*names} or not any(name.endswith(".safetensors") for name in names):
                raise TreadleError(f"{entry.repository} has neither a single GGUF file nor safetensors weights.")
            require_modules("gguf", "numpy")
            from treadle.providers.local import convert

            await hub.fetch(entry.repository, files["config.json"], staging / "config.json", lambda _: None)
            convert.architecture_of(staging)  # refuse now, not after the download
        converted = 0 if gguf else int(total * _CONVERTED_SHARE)
        require_memory(converted or total)
        present = sum(path.stat().st_size for path in staging.glob("*") if path.exists())
        require_disk(staging, total + converted - present)
        await hub.fetch_all(entry.repository, {name: files[name] for name in names}, staging, publish)
        if not gguf:
            gguf = "converted.gguf"
            steps = convert.to_gguf(staging, staging / gguf)
            while step := await threads.call(next, steps, None):  # a tensor at a time, so that it can be interrupted
                publish(Progress(f"Converting it to GGUF ({size_text(converted)})", *step))
        (staging / gguf).replace(target)
        shutil.rmtree(staging)


def _candidates(name: str) -> list[Entry]:
    if not name:
        return [entry for entry in CATALOGUE if entry.automatic]
    if known := [entry for entry in CATALOGUE if name.lower() in (entry.name, entry.repository.lower())]:
        return known
    if re.fullmatch(REPOSITORY_NAME, name):
        return [Entry(name, name)]
    names = [entry.name for entry in CATALOGUE]
    raise TreadleError(
        f"There is no local model {name!r}.{suggestion(name, names)} "
        f"After local/, give one of {', '.join(names)}; a hub repository; or the path of a .gguf file."
    )


def _best_gguf(files: dict[str, Remote]) -> str | None:
    whole = [name for name in files if name.endswith(".gguf") and not re.search(r"mmproj|imatrix|-of-\d+", name)]
    whole.sort(key=lambda name: files[name].size)
    return next((name for quant in PREFERRED_QUANTS for name in whole if name.upper().endswith(f"{quant}.GGUF")), None)
