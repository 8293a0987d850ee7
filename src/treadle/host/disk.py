"""The disk as a command would find it, for the policy."""

import os
from collections.abc import Sequence
from itertools import islice

from treadle.core.effects import is_within
from treadle.host.checkpoints import FileCheckpoints
from treadle.host.sandbox import LazySandbox
from treadle.policy.places import WouldBlockError

_MOST_LOOKED_AT = 500_000


class CommandsDisk:
    """Implements `policy.places.Disk`, for judging one call."""

    def __init__(self, sandbox: LazySandbox, checkpoints: FileCheckpoints, may_block: bool) -> None:
        self._sandbox, self._checkpoints = sandbox, checkpoints
        self._may_block = may_block
        self._has_scanned = False

    def resolve(self, path: str) -> str:
        return self._sandbox.real_name(os.path.realpath(self._sandbox.real_name(path)))

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def glob(self, pattern: str, folder: str, most: int) -> list[str]:
        from glob import iglob

        if not self._may_block:
            raise WouldBlockError
        return sorted(islice(iglob(pattern, root_dir=self._sandbox.real_name(folder)), most))

    def is_shadowed(self, program: str) -> bool:
        plan = self._sandbox.plan
        folders = (os.path.join(plan.folders[0], name) for name in plan.env.get("PATH", "").split(os.pathsep))
        inside = (folder for folder in folders if any(is_within(folder, place) for place in plan.folders))
        return bool(program) and any(os.path.isfile(os.path.join(folder, program)) for folder in inside)

    def may_hold(self, folder: str, globs: Sequence[str]) -> bool:
        from fnmatch import fnmatch

        names = (name.lower() for _, folders, files in os.walk(folder) for name in (*folders, *files))
        return any(
            count > _MOST_LOOKED_AT or any(fnmatch(name, glob.lower()) for glob in globs)
            for count, name in enumerate(names)
        )

    def unsaved(self, path: str, *, only_data: bool = False) -> list[str]:
        if not self._may_block:
            raise WouldBlockError
        if not self._has_scanned:
            self._checkpoints.scan(quickly=True)
            self._has_scanned = True
        return self._checkpoints.unsaved(path, only_data=only_data)
