"""Where paths lead just now."""

import os

from treadle.core.effects import ReadPath


def absolute(path: str) -> str:
    """Links keep their names, but for those before a `..`, which leads up from a link's target."""
    before, up, after = f"/{path if os.path.isabs(path) else os.path.join(os.getcwd(), path)}".rpartition("/../")
    return os.path.normpath("/" + (f"{os.path.realpath(before + up)}/{after}" if up else after).lstrip("/"))


class Links:
    """For one request, whose files share most of their folders: each of those is looked at once."""

    def __init__(self) -> None:
        self._real = {"": ""}

    def file_at(self, path: str) -> ReadPath:
        """The path is absolute and normal."""
        real = self._resolved(path)
        return ReadPath(real, "" if real == path else path)

    def _resolved(self, path: str) -> str:
        if (real := self._real.get(path)) is None:
            folder, _, name = path.rpartition("/")
            real = os.path.realpath(path).rstrip("/") if os.path.islink(path) else f"{self._resolved(folder)}/{name}"
            self._real[path] = real
        return real
