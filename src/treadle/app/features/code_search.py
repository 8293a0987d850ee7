"""Builds code search for a session."""

from collections.abc import Sequence
from functools import partial

from treadle.app.setup import Setup
from treadle.core.context import Context
from treadle.core.extension import Extension
from treadle.core.retrieval import Index, Retriever, SyntaxFault
from treadle.features.code_search import Indexing
from treadle.features.code_search.checking import SyntaxCheck
from treadle.retrieval import has_much_to_search

_PATIENCE = 30  # seconds that a call waits for files to be read


def code_search_features(setup: Setup, retriever: Retriever | None) -> list[Extension]:
    settings = setup.loaded.settings.index
    features: list[Extension] = []
    if settings.enabled or retriever:
        listed = retriever is not None or has_much_to_search(setup.root)
        features.append(Indexing(partial(_open_index, setup), retriever, listed=listed, attended=setup.attended))
    if settings.check_syntax:
        features.append(SyntaxCheck(_added_faults))
    return features


def _open_index(setup: Setup, context: Context) -> Index:
    from treadle.app.models.embedding import ready_embedder
    from treadle.core.errors import TreadleError
    from treadle.retrieval.index import ProjectIndex
    from treadle.retrieval.updating import Project

    if not setup.loaded.settings.index.enabled:
        raise TreadleError("The setting index.enabled is false, so only mode=search works.")
    return ProjectIndex(
        Project(setup.root, context.may_read, setup.redactor.redact),
        ready_embedder(setup.loaded),
        patience=_PATIENCE,
        report=lambda progress: context.show_progress(f"{progress.label}: {progress.done:,} of {progress.total:,}"),
    )


def _added_faults(path: str, before: str, after: str) -> Sequence[SyntaxFault]:
    from treadle.retrieval.syntax import added_faults

    return added_faults(path, before, after)
