"""Finds the scripts that a hook's command starts, which run outside the sandbox and so must be guarded."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

_THE_PROJECT = r"\$\{CLAUDE_PROJECT_DIR[^}]*\}|\$CLAUDE_PROJECT_DIR|\$\{?PWD\}?|\$\((?:pwd|git rev-parse [^)]*)\)"
_INTERPRETER = r"(?:ba|z|da)?sh|python[\d.]*|node|bun|deno|tsx|ruby|perl|php|source|\.|run"
_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")


def scripts_named_in(line: str, root: Path) -> Iterator[str]:
    """Real paths. It errs on the side of too many: any file that is executable, or code after an interpreter."""
    line = re.sub(r"\$\{?HOME\}?", "~", re.sub(_THE_PROJECT, ".", re.sub("[\"'\0]", "", line)))
    words = [os.path.expanduser(word) for word in re.split(r"[\s;&|()<>=,{}\[\]]+", line) if word]
    folders = [root, *(root / folder for word, folder in pairwise(words) if word == "cd")]
    is_interpreted = False
    for word in words:
        for path in (os.path.realpath(folder / word) for folder in folders):
            is_code = is_interpreted and path.endswith(_SCRIPT_SUFFIXES)
            if os.path.isfile(path) and (is_code or os.access(path, os.X_OK)):
                yield path
        is_interpreted |= re.fullmatch(_INTERPRETER, os.path.basename(word)) is not None
