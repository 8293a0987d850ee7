"""Where a local model is kept, and whether it is there."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from treadle.providers.embeddings.recipe import FORMAT_VERSION, Recipe
from treadle.store.home import project_key, treadle_home

RECIPE = "recipe.json"
MODULES = ("numpy", "onnxruntime", "tokenizers")


def source_folder(model: str) -> Path | None:
    """None if `model` names a repository."""
    return Path(os.path.realpath(os.path.expanduser(model))) if model.startswith(("/", "~", ".")) else None


def folder_for(model: str) -> Path:
    source = source_folder(model)
    return treadle_home() / "embeddings" / (project_key(source) if source else re.sub(r"[^\w.-]", "--", model))


def installed_recipe(folder: Path) -> Recipe | None:
    """What is damaged, or of another version, counts as missing, and the next set-up replaces it."""
    with suppress(OSError, ValueError, msgspec.MsgspecError):
        recipe = msgspec.json.decode((folder / RECIPE).read_bytes(), type=Recipe)
        return recipe if recipe.version == FORMAT_VERSION else None
    return None
