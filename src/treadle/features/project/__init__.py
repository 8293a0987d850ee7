"""Tells the model what kind of project this is, how it is checked, and a few conventions of its language."""

from treadle.core.extension import Briefer
from treadle.core.prompts import sections
from treadle.features.project.kinds import Folder, kinds_of

_MOST_KINDS = 3


class ProjectKind(Briefer):
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def briefing(self, style: str, window: int) -> dict[str, str]:
        lines = []
        for kind in kinds_of(self._folder)[:_MOST_KINDS]:
            commands = [f"{purpose}: `{command}`." for purpose, command in kind.commands.items() if command]
            conventions = sections(__file__).get(kind.name, "") if style != "small" else ""
            lines.append(
                " ".join(filter(None, [kind.name and f"This is a {kind.name} project.", *commands, conventions]))
            )
        return {"the kind of project": "\n".join(lines)} if lines else {}
