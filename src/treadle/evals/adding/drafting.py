"""Drafts a case from a session."""

import base64
import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from treadle.core.messages import Json
from treadle.core.prompts import sections
from treadle.core.text import some
from treadle.evals.adding.snapshot import Snapshot
from treadle.evals.adding.story import Story
from treadle.evals.cases import File

_PROMPTS = sections(__file__)
_IS_TEST = r"(.*/)?((tests?|__tests__|spec)/.*|test_[^/]*|[^/]*[_.](test|spec)\.\w+)"
_MOST_NAMED = 20


def draft(story: Story, suite: Path | None) -> tuple[Json, list[str]]:
    """The case without its name, and what the user should know of it."""
    snapshot = Snapshot(story, suite)

    def cleaned(text: str) -> str:
        return snapshot.redacted(text.replace(f"{story.root}/", ""))

    prompts = list(map(cleaned, story.prompts))
    made = snapshot.made() if story.went_well else {}
    case: Json = {"description": f"From session {story.session_id}"}
    case["prompt"] = prompts[0] if len(prompts) == 1 else prompts
    if commit := snapshot.commit:
        repo = os.path.relpath(commit.repo, suite.parent) if suite else commit.repo
        case["git"] = {"repo": repo, "commit": commit.name} | ({"folder": commit.folder} if commit.folder else {})
    case["files"] = _written(snapshot.before())
    check = snapshot.redacted(story.check)
    answer = cleaned(story.answer)
    tests = {name: file for name, file in made.items() if file and re.fullmatch(_IS_TEST, name)}
    hidden = tests if check and len(tests) < len(made) else {}  # unless writing them was the task
    case["check_files"] = _written(hidden)
    assertions: list[Json] = [{"command": check}] if check and (made or not story.went_well) else []
    assertions += _file_assertions({name: file for name, file in made.items() if name not in hidden}, snapshot)
    if made and (untouched := [name for name in _tests_named_in(check, story.root) if name not in made]):
        assertions.append({"unchanged": list(map(_as_glob, untouched))})
    if story.went_well and not story.made:
        assertions += [{"unchanged": ["**"]}, {"rubric": _PROMPTS["Reference"].format(answer=answer)}]
    elif not check or not assertions:
        assertions.append({"rubric": True})
    case["assert"] = assertions
    if story.went_well:
        case["solution"] = _without_empty({"files": _written(made), "answer": answer})
    remarks = [f"{text}: {some(names)}." for text, names in snapshot.remarks.items()]
    if story.has_pictures:
        remarks.append("The pictures in its prompts are left out.")
    if not story.went_well:
        remarks.append("The session did not end well, or was undone, so the case has no solution.")
    return _without_empty(case), remarks


def name_for(case: Json, taken: Collection[str]) -> str:
    prompt = case["prompt"] if isinstance(case["prompt"], str) else case["prompt"][0]
    stem = "-".join(re.findall(r"[^\W_]+", prompt[:200].lower())[:5])[:40].strip("-") or "case"
    names = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    return next(name for name in names if name not in taken)


def _tests_named_in(command: str, root: Path) -> list[str]:
    """The project's test files that the command runs by name."""
    names = (word.partition("::")[0].removeprefix("./") for word in command.split())
    inside = (name for name in names if not name.startswith(("/", "..")))
    return [name for name in inside if re.fullmatch(_IS_TEST, name) and (root / name).is_file()]


def _file_assertions(made: Mapping[str, File | None], snapshot: Snapshot) -> Iterator[Json]:
    kinds: dict[str, list[str]] = {}
    for name, file in sorted(made.items()):
        kind = "file_absent"
        if file:
            kind = "changed" if snapshot.existed(name) else "file_exists"
        kinds.setdefault(kind, []).append(_as_glob(name))
    return ({kind: names[:_MOST_NAMED]} for kind, names in kinds.items())


def _as_glob(name: str) -> str:
    return re.sub(r"[*?{}\[\]\\]", r"\\\g<0>", name)


def _written(files: Mapping[str, File | None]) -> Json:
    return {name: file and _as_data(file) for name, file in sorted(files.items())}


def _as_data(file: File) -> str | Json:
    try:
        text = file.content.decode()
    except UnicodeDecodeError:
        return {"base64": base64.encodebytes(file.content).decode(), "executable": file.is_executable}
    return text if text.startswith("#!") == file.is_executable else {"text": text, "executable": file.is_executable}


def _without_empty(values: Json) -> Json:
    return {key: value for key, value in values.items() if value}
