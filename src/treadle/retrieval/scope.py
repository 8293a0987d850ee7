"""The part of the index that one question may see."""

import json
import os
from collections.abc import Iterable

from msgspec import Struct

from treadle.retrieval.database import Database, File
from treadle.retrieval.updating import Project


class Scope(Struct, frozen=True):
    """Bans are checked again here, since a rule may be newer than the index, or another process may lack it."""

    db: Database
    project: Project
    under: str = ""  # a file or a folder, as the index names it

    def files(self, ids: Iterable[int] | None = None) -> list[File]:
        """Those of `ids`, or all. Check each with `allows` before it is shown."""
        among = ("1",) if ids is None else ("id IN (SELECT value FROM json_each(?))", json.dumps(list(ids)))
        if not self.under:
            return self.db.files(*among)
        start = os.fsencode(self.under)
        inside = "(path = ? OR path > ? AND path < ?)"  # 0 comes just after the slash
        return self.db.files(f"{among[0]} AND {inside}", *among[1:], start, start + b"/", start + b"0")

    def allows(self, file: File) -> bool:
        return self.project.allows(file.path)
