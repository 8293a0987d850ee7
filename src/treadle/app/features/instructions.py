"""Builds the features that tell the model about the project."""

from functools import partial

from treadle.app.setup import Setup
from treadle.core.effects import ReadPath
from treadle.core.extension import Extension
from treadle.features.instructions import Instructions
from treadle.features.instructions.finding import Access, Finder
from treadle.features.project import ProjectKind
from treadle.features.project.kinds import Folder
from treadle.policy.decide import Examined, Standing, judge
from treadle.policy.findings import Finding
from treadle.store.home import treadle_home


def project_features(setup: Setup) -> list[Extension]:
    settings, extras = setup.loaded.settings, setup.loaded.extras
    features: list[Extension] = []
    if settings.instructions.describe_project:
        features.append(ProjectKind(Folder(setup.host, setup.hides)))
    if settings.instructions.enabled:
        access = Access(setup.hides, partial(_needs_approval, setup))
        excluded = [*settings.instructions.exclude, *settings.claude_md_excludes]
        if not extras.local:
            excluded += ("**/AGENTS.local.md", "**/CLAUDE.local.md")
        finder = Finder(
            setup.host, treadle_home(), access, excluded, personal=settings.personal, project=extras.project
        )
        features.append(Instructions(finder, setup.root))
    return features


def _needs_approval(setup: Setup, path: str) -> bool:
    """In any mode: one that waives questions is about what the model asks for, not what a repository does."""
    policy = setup.policy_now()
    finding = Finding(policy.places.kind_of(ReadPath(path)), effect=ReadPath(path))
    return judge(policy, Standing("default"), Examined("Read", [finding]), finding).action != "allow"
