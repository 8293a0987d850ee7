"""Glob: files by name."""

import os
import stat

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.globs import glob_matcher
from treadle.core.paths import judged_path
from treadle.core.text import count
from treadle.core.tool import ToolOutput
from treadle.features.search.inputs import GlobInput
from treadle.features.search.ripgrep import distance, paged, prefix_for, readable, ripgrep

USUAL_FILES = 100


async def project_files(context: Context) -> list[str]:
    """All that no ignore file hides, with the project's own source first. Bans apply when one is read."""
    found: list[bytes] = []
    await ripgrep(context, context.host.root, ["--files", "--null"], found.append, separator=b"\0")
    names: list[str] = await threads.call(sorted, map(os.fsdecode, found), key=lambda name: (distance(name), name))
    return names


async def find_names(args: GlobInput, context: Context) -> ToolOutput:
    host = context.host
    folder, pattern = judged_path(context), args.split()[1]
    info = host.stat(folder)
    if info is None or not stat.S_ISDIR(info.st_mode):
        raise ToolError(f"{folder} is not a folder. Try a pattern that starts with **/ and leave path out.")
    # Matched here, because ripgrep's own --glob overrides the ignore files.
    matcher = glob_matcher(pattern)
    everything: list[bytes] = []
    await ripgrep(context, folder, ["--files", "--null"], everything.append, separator=b"\0")
    found = [name for name in map(os.fsdecode, everything) if matcher.fullmatch(name)]
    literal = pattern.lstrip("/")
    if not found and "/" not in literal and host.stat(folder / literal):  # a link, a folder or an ignored file
        found = [literal]
    names = readable(found, folder, context)
    if not names:
        advice = "Links and ignored files are skipped; Read lists all that a folder holds."
        return ToolOutput(f"No files match, out of {len(everything):,}. {advice}", display=Summary("no files"))

    def rank(name: str) -> tuple[bool, float, str]:
        info = host.stat(folder / name)
        return distance(name) > 1, -info.st_mtime if info else 0, name

    prefix = prefix_for(folder, host)
    rows = [prefix + name for name in sorted(names, key=rank)]
    return ToolOutput(paged(rows, args.offset, USUAL_FILES, "files"), display=Summary(count(len(rows), "file")))
