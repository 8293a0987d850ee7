"""The files as they were before a session's task, and as it left them, without secrets."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from treadle.app.settings import load
from treadle.app.settings.credentials import redactor_for
from treadle.core.effects import ReadPath
from treadle.core.encoding import decode, detect
from treadle.core.errors import TreadleError
from treadle.core.secrets import REDACTED
from treadle.core.text import well_formed
from treadle.evals.adding.story import Story
from treadle.evals.cases import Commit, File
from treadle.evals.folders import files_in
from treadle.host.checkpoints.files import BY_NAME, UNSAVED_FILE, hash_in
from treadle.host.git import Git, GitError
from treadle.host.sandbox.credentials import IN_HOME, SECRET_LINE
from treadle.policy.findings import Finding, Kind
from treadle.store.home import checkpoint_store, treadle_home
from treadle.store.versions import Versions, hash_of

_LARGEST_FILE = 1_000_000
_LARGEST_CASE = 5_000_000
_LINK_OR_TOO_LARGE = f"Left out, as it is a link or over {_LARGEST_FILE // 10**6} MB"
_MAY_HOLD_SECRETS = "Left out, as it may hold secrets"
_SECRET_FILE = r"\.env(\.(?!example$|sample$).*)?|\.envrc|.*\.(env|pem|key|p12|pfx|jks|keystore)|id_(rsa|ecdsa|ed25519)"
_PASSWORD_IN_ADDRESS = r"(://[^\s:/@]{0,100}:)[^\s/@${]{3,200}@"


class Snapshot:
    def __init__(self, story: Story, suite: Path | None) -> None:
        self.remarks: dict[str, list[str]] = {}  # each remark, with the paths that it is about
        self._story = story
        self._suite = suite
        self._size = 0
        if not story.root.is_dir():
            raise TreadleError(f"The session's folder, {story.root}, is gone.")
        loaded = load(story.root, None, {}, trust=False)
        self._redactor = redactor_for(loaded)
        self._bans = [rule for rule in loaded.rules if rule.guards_reading]
        self._git, self.commit = _repository(story)

    def before(self) -> dict[str, File | None]:
        """The files before the task. With a `commit`, only what differs from it."""
        known = self._unignored(self._story.before)
        others = [name for name in self._unlike_the_commit() if name not in known]
        files: dict[str, File | None] = {name: file for name in others if (file := self._on_disk(name))}
        files |= dict.fromkeys(filter(self._was_deleted_before, others))
        tracked = self._tracked()
        differing = {name: version for name, version in known.items() if not self._is_committed(name, version, tracked)}
        return files | self._saved(differing)

    def made(self) -> dict[str, File | None]:
        return self._saved(self._unignored(self._story.made))

    def existed(self, name: str) -> bool:
        return bool(self._story.before.get(os.fsencode(self._story.root / name)))

    def redacted(self, text: str) -> str:
        def hidden(match: re.Match[str]) -> str:
            is_code = re.search(r"[=:] *[A-Za-z_]\w*[_.][\w.]*$", match[0]) and " " in match[0]
            return match[0] if is_code else re.sub(r"(?<=[=:> \t\"'])[\w+/=.-]{12,}$", REDACTED, match[0])

        text = re.sub(_PASSWORD_IN_ADDRESS, rf"\1{REDACTED}@", self._redactor.redact(text))
        return re.sub(SECRET_LINE, hidden, re.sub(r"(?<=<password>)[^$<]+", REDACTED, text))

    def _inside(self, versions: dict[bytes, str]) -> Iterator[tuple[str, str]]:
        for raw, version in versions.items():
            path = Path(os.fsdecode(raw))
            if not path.is_relative_to(self._story.root):
                self._remark("Left out, as it is outside the project", str(path))
            elif path != self._suite and not _is_litter(name := str(path.relative_to(self._story.root))):
                if version.startswith(("link", UNSAVED_FILE)):
                    self._remark(_LINK_OR_TOO_LARGE, name)
                elif version.startswith("file") or not version:
                    yield name, version

    def _unlike_the_commit(self) -> list[str]:
        if not self._git:
            return [str(path.relative_to(self._story.root)) for path in files_in(self._story.root)]
        names = self._git.names("ls-files", "--others", "--exclude-standard")
        if self.commit:
            names += self._git.names("diff", "--name-only", "--no-renames", "--relative", self.commit.name)
        else:
            names += self._git.names("ls-files")
        return sorted({name for name in names if not _is_litter(name)})

    def _tracked(self) -> set[str]:
        return set(
            self._git.names("ls-tree", "-r", "--name-only", self.commit.name) if self._git and self.commit else ()
        )

    def _unignored(self, versions: dict[bytes, str]) -> dict[str, str]:
        """Without what git ignores, such as a build."""
        inside = dict(self._inside(versions))
        asked = "\0".join(f"./{name}" for name in inside)
        ignored = self._git.run("check-ignore", "-z", "--stdin", stdin=asked, fine=(0, 1, 128)) if self._git else ""
        left_out = {name.removeprefix("./") for name in ignored.split("\0")}
        return {name: version for name, version in inside.items() if name not in left_out}

    def _was_deleted_before(self, name: str) -> bool:
        path = self._story.root / name
        if os.path.lexists(path) or not self.commit:
            return False
        return next(filter(Path.exists, path.parents)).stat().st_mtime <= self._story.began

    def _is_committed(self, name: str, version: str, tracked: set[str]) -> bool:
        if not (version and self._git and self.commit and name in tracked):
            return not version and name not in tracked
        content = os.fsencode(self._git.run("cat-file", "blob", f"{self.commit.name}:./{name}"))
        return hash_in(version) in (hash_of(content), hash_of(content + b"\n"))  # `run` drops the last newline

    def _on_disk(self, name: str) -> File | None:
        path = self._story.root / name
        if path == self._suite or not os.path.lexists(path):
            return None
        info = path.lstat()
        if not stat.S_ISREG(info.st_mode) or info.st_size > _LARGEST_FILE:
            return self._remark(_LINK_OR_TOO_LARGE, name)
        if info.st_mtime > self._story.began:
            if self.commit:
                return self._remark("Changed since by somebody else, so it is as the commit has it", name)
            self._remark("Changed since by somebody else, and taken as it is now", name)
        try:
            return self._without_secrets(name, path.read_bytes(), info.st_mode)
        except OSError:
            return self._remark("Left out, as it cannot be read", name)

    def _saved(self, versions: dict[str, str]) -> dict[str, File | None]:
        files: dict[str, File | None] = {name: None for name, version in versions.items() if not version}
        if len(files) < len(versions):
            with closing(Versions(checkpoint_store())) as store, store.explained():
                for name, version in versions.items():
                    if version and (file := self._stored(name, version, store)):
                        files[name] = file
        return files

    def _stored(self, name: str, version: str, store: Versions) -> File | None:
        try:
            content = store.get(hash_in(version))
        except OSError:
            raise TreadleError(f"The checkpoints no longer hold {name} as it was, so no case can be made.") from None
        return self._without_secrets(name, content, int(version.split(":")[1], 8))

    def _without_secrets(self, name: str, content: bytes, mode: int) -> File | None:
        if self._is_for_secrets(name):
            return self._remark(_MAY_HOLD_SECRETS, name)
        if len(content) > _LARGEST_FILE:
            return self._remark(_LINK_OR_TOO_LARGE, name)
        if name != well_formed(name):
            return self._remark("Left out, as its name is not UTF-8", well_formed(name))
        encoding, text = detect(content), decode(content)
        if encoding and encoding.name.startswith(("utf-16", "utf-32")):  # which may be damaged, or not text after all
            encoding, text = None, f"{text}\n{content.decode('latin-1')}"
        elif encoding:
            text = encoding.decode(content)
        if (clean := self.redacted(text)) != text:
            if not encoding:
                return self._remark(_MAY_HOLD_SECRETS, name)
            self._remark(f"A secret is replaced by {REDACTED} in", name)
            content = encoding.encode(clean)
        self._size += len(content)
        if self._size > _LARGEST_CASE:
            limit = f"{_LARGEST_CASE // 10**6} MB"
            raise TreadleError(
                f"The files that git does not hold are over {limit}. Work from a commit, or ignore some."
            )
        return File(content, bool(mode & stat.S_IXUSR))

    def _is_for_secrets(self, name: str) -> bool:
        path = self._story.root / name
        reading = Finding(Kind.READ, effect=ReadPath(str(path)))
        return (
            re.fullmatch(_SECRET_FILE, path.name, re.IGNORECASE) is not None
            or any(f"/{known}/" in f"/{name}/" for known in (*IN_HOME, ".npmrc", "settings.local.json"))
            or path.is_relative_to(treadle_home())
            or any(rule.catches("", reading) for rule in self._bans)
        )

    def _remark(self, text: str, name: str) -> File | None:
        """Always None, so that a caller can remark on a file and leave it out in one statement."""
        if name not in (names := self.remarks.setdefault(text, [])):
            names.append(name)
        return None


def _is_litter(name: str) -> bool:
    return any(part in BY_NAME or part == b".venv" for part in os.fsencode(name).split(b"/"))


def _repository(story: Story) -> tuple[Git | None, Commit | None]:
    """Git as it runs in the session's folder, and the commit that was checked out then."""
    try:
        whole = Git.around(story.root, shutil.which("git"), os.environ)
    except GitError:
        return None, None
    git = replace(whole, top=story.root)
    folder = "/".join(story.root.relative_to(whole.top).parts)
    if folder and git.run("check-ignore", ".", fine=(0, 1)):
        return None, None
    if not git.head():
        return git, None
    latest = int(story.began) - 1  # git keeps whole seconds, and too early a commit only makes the case larger
    moves = git.run("log", "--walk-reflogs", "--date=unix", "--format=%H %gd", "HEAD", fine=(0, 128))
    earlier = [name for name, time in re.findall(r"(\w+) \S*\{(\d+)\}", moves) if int(time) <= latest]
    name = earlier[0] if earlier else git.run("rev-list", "-1", f"--before=@{latest}", "HEAD")
    has_folder = name and git.run("rev-parse", "--quiet", "--verify", f"{name}:{folder}", fine=(0, 1))
    return git, Commit(str(whole.top), name, folder) if has_folder else None
