"""Paths that calls have looked for in vain, and where the model had them from."""

import os
import re
from functools import cached_property

from treadle.core import events
from treadle.frontends.why import commands
from treadle.frontends.why.runs import Call, Run

_PLACEHOLDER = r"/(path/to|home/user|Users/\w+/project|your)"


def paths_in(text: str) -> set[str]:
    return {word.rstrip("./").removeprefix("./") for word in re.findall(r"[A-Za-z0-9_./~-]+", text)} | set(text.split())


class Paths:
    def __init__(self, run: Run) -> None:
        self._run = run

    def missed_by(self, call: Call) -> str:
        """The path that the call did not find. A denied one outside the project counts if it is plainly a guess."""
        if call.fault == "no_path":
            return self._run.relative(call.path)
        if call.command and call.failed and call.decided.allowed and not commands.missing_program(call.text):
            missing = self._run.relative(commands.missing_file(call.text))
            return missing if missing and os.path.basename(missing) in call.command else ""
        if call.is_denied and call.decided.decided_by == "mode" and self._run.relative(call.path).startswith("/"):
            is_guess = re.match(_PLACEHOLDER, call.path) or os.path.basename(call.path) in self.listed
            return call.path if is_guess and not self.is_users(call.path) else ""
        return ""

    def is_users(self, path: str) -> bool:
        return path in self._said or f"{self._run.started.cwd}/{path}" in self._said

    def is_instructed(self, path: str) -> bool:
        return path in self._instructed

    @cached_property
    def has_instructions(self) -> bool:
        """Whether the model was given any of the project's own instructions."""
        sources = [source for source, _ in self._run.briefing.event.parts] if self._run.briefing else []
        sources += (event.topic for _, event in self._run.so_far(events.Noted))
        return any(re.match(r"instructions from (?![~/])", source) for source in sources)

    def exists_elsewhere(self, path: str) -> bool:
        return os.path.basename(path) in self.listed

    @cached_property
    def listed(self) -> set[str]:
        """The last parts of the names that the model was shown as the project's."""
        texts = (event.text for _, event in self._run.so_far(events.Noted) if event.topic == "files")
        return {os.path.basename(name.rstrip("/")) for text in texts for name in re.split(r"^Files: |, ", text)}

    @cached_property
    def modules(self) -> set[str]:
        """What the project's own code could be imported as."""
        paths = [*self.listed, *self._run.changed_paths, *(call.path for call in self._run.calls if not call.failed)]
        return {part.partition(".")[0] for path in paths for part in self._run.relative(path).split("/")} - {""}

    @cached_property
    def _said(self) -> set[str]:
        return paths_in("\n".join(event.text for _, event in self._run.so_far(events.UserSaid)))

    @cached_property
    def _instructed(self) -> set[str]:
        briefing = self._run.briefing
        return paths_in(briefing.event.system.partition("<instructions ")[2]) if briefing else set()
