"""The files that one project's settings keep from the model."""

from pathlib import Path

from treadle.app.safety import safety
from treadle.app.settings import Loaded
from treadle.app.settings.rules import behind_links
from treadle.core.effects import ReadPath, is_within
from treadle.core.secrets import Redactor
from treadle.host.sandbox.credentials import SUSPECTS, holds_a_secret
from treadle.policy.findings import Finding, Kind
from treadle.policy.rules import Anchors, Rule
from treadle.retrieval.kinds import holds_keys


class Bans:
    """Stricter than the gate: nobody can be asked, and nobody has chosen to have these files read."""

    def __init__(self, root: Path, loaded: Loaded, redactor: Redactor) -> None:
        policy = safety(root, loaded, "", [], redactor).policy
        home = policy.places.home
        anchors = Anchors(str(root), home, str(root))
        self._rules = [rule for rule in policy.rules if rule.restricts]
        excluded = (Rule("deny", "Read", text, text, anchors) for text in loaded.settings.completion.exclude if text)
        self._excluded = [one for rule in excluded for one in (rule, *behind_links(rule))]
        self._credentials, self._redactor = policy.places.credentials, redactor
        self._suspects = {f"{home}/{name}" for name in SUSPECTS}
        self._verdicts: dict[ReadPath, str] = {}

    def objection(self, file: ReadPath) -> str:
        if (verdict := self._verdicts.get(file)) is None:
            verdict = self._verdicts[file] = self._judge(file)
        is_suspect = file.path in self._suspects or file.alias in self._suspects
        return verdict or ("It holds a secret." if is_suspect and holds_a_secret(file.path, self._redactor) else "")

    def _judge(self, file: ReadPath) -> str:
        finding, names = Finding(Kind.READ, effect=file), [name for name in (file.path, file.alias) if name]
        if rule := next((rule for rule in self._rules if rule.catches("Read", finding)), None):
            return f"The rule {rule} in {rule.source} guards it."
        if rule := next((rule for rule in self._excluded if rule.catches("Read", finding)), None):
            return f"The setting completion.exclude has {rule.source}."
        if any(is_within(name, place) for name in names for place in self._credentials):
            return "It is where credentials are kept."
        if any("/.git/" in name for name in names):
            return "Git's own files can quote any other, as the message of `git commit -v` does."
        return "Files with such a name usually hold keys." if any(map(holds_keys, names)) else ""
