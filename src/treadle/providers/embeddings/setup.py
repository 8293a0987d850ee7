"""Sets up a local model: downloads it, builds its graph, tries it, and keeps only what is needed to run it."""

import asyncio
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.core import threads
from treadle.core.encoding import decode
from treadle.core.errors import TreadleError, describe
from treadle.core.events import Progress
from treadle.core.extras import require_extra
from treadle.core.protocols import Publish
from treadle.core.text import one_line
from treadle.host.http import Http
from treadle.host.locks import locked
from treadle.providers.embeddings.installed import MODULES, RECIPE, folder_for, installed_recipe, source_folder
from treadle.providers.embeddings.local import LocalEmbedder
from treadle.providers.embeddings.recipe import BUILT_GRAPH, DESCRIPTIONS, TOKENIZER, Recipe, read_recipe, weight_files
from treadle.providers.hub import REPOSITORY_NAME, Hub
from treadle.providers.requirements import require_disk
from treadle.store.home import make_private_folder


async def set_up(model: str, env: Mapping[str, str], publish: Publish) -> LocalEmbedder:
    """A repository is fetched once. A folder is read again, and built again if it has changed."""
    folder, source = folder_for(model), source_folder(model)
    if source and not source.is_dir():
        raise TreadleError(f"There is no folder {source}, which embeddings.model names.")
    if not source and not re.fullmatch(REPOSITORY_NAME, model):
        raise TreadleError(
            f"There is no embedding model {model!r}. Set embeddings.model to a hub repository, "
            'a folder that starts with / or ~ or ., PROVIDER/ID or "off".'
        )
    require_extra("meaning", "Search by meaning", *MODULES, "onnx")
    lock = make_private_folder(folder.parent) / "setup.lock"
    async with locked(lock, waiting=lambda: publish(Progress("Waiting for another run's set-up"))):
        if source:
            recipe = await _install(model, source, folder, publish)
        else:
            recipe = installed_recipe(folder) or await _fetch(model, folder, env, publish)
    return LocalEmbedder(model, recipe)


async def _fetch(model: str, folder: Path, env: Mapping[str, str], publish: Publish) -> Recipe:
    staging, http = folder.with_name(f"{folder.name}.download"), Http(env)
    try:
        await _download(model, Hub(http, env), staging, publish)
    finally:
        await http.close()
    recipe = await _install(model, staging, folder, publish)
    shutil.rmtree(staging)  # not after a failure, so that the next try goes on from there
    return recipe


async def _download(model: str, hub: Hub, staging: Path, publish: Publish) -> None:
    files = await hub.files(model, nested=True)
    if files is None:
        raise hub.not_served(model)
    for name in files.keys() & DESCRIPTIONS:
        await hub.fetch(model, files[name], staging / name, lambda _: None)
    with _reporting_failure(model):
        recipe = read_recipe(model, staging, files)
    wanted = {name: files[name] for name in (TOKENIZER, *weight_files(recipe, files))}
    present = sum(path.stat().st_size for path in staging.rglob("*") if path.is_file())
    require_disk(staging.parent, 2 * sum(remote.size for remote in wanted.values()) - present)
    await hub.fetch_all(model, wanted, staging, publish)


async def _install(model: str, source: Path, folder: Path, publish: Publish) -> Recipe:
    """`folder` appears only when the model in it has worked."""
    names = [path.relative_to(source).as_posix() for place in (source, source / "onnx") for path in place.glob("*")]
    with _reporting_failure(model):
        recipe = read_recipe(model, source, names)
        weights = weight_files(recipe, names)
        paths = [source / name for name in (TOKENIZER, *weights)]
        recipe = replace(recipe, digest=await threads.call(_digest, recipe, paths))
    if recipe == installed_recipe(folder):
        return recipe
    require_disk(folder.parent, sum(path.stat().st_size for path in paths))
    publish(Progress("Preparing the embedding model"))
    for abandoned in folder.parent.glob(".draft-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder.parent, ignore_cleanup_errors=True) as name:
        draft = make_private_folder(Path(name, "model"))
        with _reporting_failure(model):
            await threads.call(_prepare, source, weights, recipe, draft)
            await asyncio.to_thread(_try_out, draft, recipe)  # the exit must wait for onnxruntime
        (draft / RECIPE).write_bytes(msgspec.json.encode(recipe))
        if os.path.lexists(folder):
            folder.replace(draft.with_name("old"))
        draft.replace(folder)
    return recipe


def _digest(recipe: Recipe, paths: Sequence[Path]) -> str:
    digest = hashlib.sha256(msgspec.json.encode(recipe))
    for path in paths:
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


def _prepare(source: Path, weights: Sequence[str], recipe: Recipe, draft: Path) -> None:
    (draft / TOKENIZER).write_bytes(decode((source / TOKENIZER).read_bytes()).encode())
    if recipe.graph == BUILT_GRAPH:
        from treadle.providers.embeddings.graph import build

        build(source, recipe, draft / recipe.graph)
    else:
        (draft / recipe.graph).parent.mkdir(exist_ok=True)
        for name in weights:
            shutil.copyfile(source / name, draft / name)


def _try_out(draft: Path, recipe: Recipe) -> None:
    from treadle.providers.embeddings.encoder import Encoder

    Encoder(draft, recipe).encode("a long text " * recipe.most_tokens)


@contextmanager
def _reporting_failure(model: str) -> Iterator[None]:
    """Turns any error into ours. A model's files may hold anything, and their readers share no class of error."""
    try:
        yield
    except TreadleError:
        raise
    except Exception as error:
        raise TreadleError(f"Cannot set up {model}: {one_line(describe(error), 300).rstrip('.')}.") from None
