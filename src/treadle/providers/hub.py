"""Hugging Face, or a mirror of it, under the variables that its own client reads."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from treadle.core import threads
from treadle.core.errors import TreadleError
from treadle.core.events import Progress
from treadle.core.protocols import Publish
from treadle.host.download import Remote, download, get, is_intact
from treadle.host.http import Http, NetworkError
from treadle.providers.requirements import size_text

REPOSITORY_NAME = r"(?a)\w[\w.-]*/\w[\w.-]*"

_MIRROR_ADVICE = "To use a mirror, set HF_ENDPOINT."


class Hub:
    def __init__(self, http: Http, env: Mapping[str, str]) -> None:
        self._http, self._env = http, env
        self.endpoint = (env.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._is_quiet = self._is_set("HF_HUB_DISABLE_PROGRESS_BARS")
        token = "" if self._is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") else env.get("HF_TOKEN", "").strip()
        self._headers = {"authorization": f"Bearer {token}"} if token else {}

    async def files(self, repository: str, *, nested: bool = False) -> dict[str, Remote] | None:
        """The files at the top of a repository, or all of them. None if the hub does not serve it."""
        if self._is_set("HF_HUB_OFFLINE"):
            raise TreadleError(f"{repository} is not set up yet, and HF_HUB_OFFLINE forbids the download.")
        url = f"{self.endpoint}/api/models/{repository}/tree/main" + ("?recursive=true" if nested else "")
        try:
            async with get(self._http, url, self._headers, self._seconds("HF_HUB_ETAG_TIMEOUT")) as response:
                if response.status in (401, 403, 404):
                    return None
                body = await response.read(10_000_000)
        except NetworkError as error:
            raise TreadleError(f"{error} {_MIRROR_ADVICE}") from None
        try:
            return {
                item["path"]: Remote(
                    f"{self.endpoint}/{repository}/resolve/main/{quote(item['path'])}",
                    int(item["size"]),
                    (item.get("lfs") or {}).get("oid", ""),
                    item["oid"],
                )
                for item in json.loads(body)
                if item["type"] == "file" and (nested or "/" not in item["path"])
            }
        except (ValueError, LookupError, TypeError):
            raise TreadleError(f"{url} answered {response.status}, with no list of files. {_MIRROR_ADVICE}") from None

    def not_served(self, repository: str) -> TreadleError:
        return TreadleError(f"{self.endpoint} does not serve {repository}. Check the name, HF_TOKEN and HF_ENDPOINT.")

    async def fetch_all(self, repository: str, files: Mapping[str, Remote], folder: Path, publish: Publish) -> None:
        total, before = sum(remote.size for remote in files.values()), 0
        label = f"Downloading {repository} ({size_text(total)}, once)"

        def progress(done: int) -> None:
            publish(Progress(label) if self._is_quiet else Progress(label, before + done, total))

        for name, remote in files.items():
            await self.fetch(repository, remote, folder / name, progress)
            before += remote.size

    async def fetch(self, repository: str, remote: Remote, target: Path, progress: Callable[[int], None]) -> None:
        """A copy in the hub client's own cache is linked to, not downloaded again."""
        cached = (
            self._cache() / f"models--{repository.replace('/', '--')}" / "blobs" / (remote.sha256 or remote.git_sha1)
        )
        if not target.exists():
            target.unlink(missing_ok=True)  # a link whose cache was cleared
            if cached.is_file() and await threads.call(is_intact, cached, remote):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(cached)
        patience = self._seconds("HF_HUB_DOWNLOAD_TIMEOUT")
        await download(self._http, remote, target, progress, headers=self._headers, patience=patience)

    def _cache(self) -> Path:
        home = self._env.get("HF_HOME") or f"{self._env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
        return Path(self._env.get("HF_HUB_CACHE") or f"{home}/hub").expanduser().absolute()

    def _is_set(self, name: str) -> bool:
        return self._env.get(name, "").upper() in ("1", "ON", "YES", "TRUE")

    def _seconds(self, name: str) -> float:
        with suppress(ValueError):
            return min(float(self._env.get(name, "")), 3600)
        return 30
