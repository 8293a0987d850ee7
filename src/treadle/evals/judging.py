"""A model scores an attempt by a rubric."""

import json
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from treadle.app.yaml.fields import as_text
from treadle.core.encoding import read_text
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.prompts import sections
from treadle.core.protocols import Model
from treadle.core.text import fair_share, well_formed
from treadle.evals import folders
from treadle.evals.assertions import Rubric
from treadle.evals.budget import Budget
from treadle.evals.cases import Case
from treadle.evals.contenders import Contender
from treadle.evals.evidence import Evidence
from treadle.evals.results import Outcome, Score, Verdict

_PROMPTS = sections(__file__)
_USUAL_CRITERIA = ("accuracy", "depth", "completeness")
_ROOM = 20_000  # characters, for each of the task, the calls, the files and the answer
_MOST_PARTS = 100


class Judge(Struct, frozen=True):
    contender: Contender  # whose settings it reaches its model by
    model: str | Model | None
    budget: Budget

    async def __call__(self, rubric: Rubric, case: Case, evidence: Evidence) -> Verdict:
        given = rubric.criteria or dict.fromkeys(_USUAL_CRITERIA, "")
        usual = {name: _PROMPTS[name] for name in _USUAL_CRITERIA}
        criteria = {name: text or usual.get(name, "") for name, text in given.items()}
        material = well_formed(json.dumps(_material(case, evidence), ensure_ascii=False, indent=1))
        options = {"system_prompt": _instructions(criteria, rubric.guidance), "output": _schema(criteria)}
        with folders.scratch() as folder:
            async with self.contender.judge(folder, self.model, **options).session() as session:
                self.budget.watch(session)
                result = await self.budget.result_of(session, material)
                name = session.overview.model
        if result.status != "done":
            why = f"The judge gave no scores. {result.reason}"
            return Verdict(rubric.title, "error", False, why, name, (), result.session_id, result.usage)
        scores = tuple(Score(one, int(result.output[one]["score"]), result.output[one]["reason"]) for one in criteria)
        low = [f"{one.criterion} {one.score}/5: {one.reason}" for one in scores if one.score < rubric.least]
        detail = "\n".join([f"In the judgement of the model {name}:", *low]) if low else ""
        outcome: Outcome = "failed" if low else "passed"
        return Verdict(rubric.title, outcome, not low, detail, name, scores, result.session_id, result.usage)


def _instructions(criteria: Mapping[str, str], guidance: str) -> str:
    listed = "\n".join(f"- {name}: {text}".removesuffix(": ") for name, text in criteria.items())
    parts = [_PROMPTS["Judge"].format(criteria=listed)]
    if guidance:
        parts.append(_PROMPTS["Guidance"].format(guidance=guidance))
    return "\n\n".join(parts).strip()


def _schema(criteria: Mapping[str, str]) -> Json:
    def all_of(properties: Json) -> Json:
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}

    scored = all_of({"reason": {"type": "string"}, "score": {"type": "integer", "enum": [1, 2, 3, 4, 5]}})
    return all_of(dict.fromkeys(criteria, scored))


def _material(case: Case, evidence: Evidence) -> Json:
    """As JSON, in which no text can pass for the end of its part."""
    calls, paths = evidence.conduct.calls, evidence.changed
    steps = [f"{one.call.name} {as_text(one.call.input)}\n{one.result}" for one in calls[-_MOST_PARTS:]]
    contents = [_content(evidence.folder / path) for path in paths[:_MOST_PARTS]]
    return {
        "task": _fitted(list(case.prompts)),
        "number_of_calls": len(calls),
        "calls": _fitted(steps),
        "number_of_changed_files": len(paths),
        "changed_files": dict(zip(paths, _fitted(contents), strict=False)),
        "answer": _fitted([evidence.conduct.answer])[0],
    }


def _content(path: Path) -> str:
    if path.is_symlink() or not path.is_file():
        return "[a link]" if path.is_symlink() else "[deleted]"
    try:
        with open(path, "rb") as file:
            return read_text(file)
    except (OSError, TreadleError):
        return "[not text]"


def _fitted(texts: list[str]) -> list[str]:
    half = max(fair_share(map(len, texts), _ROOM) + 1, 2) // 2
    return [text if len(text) <= 2 * half else f"{text[:half]}\n[cut]\n{text[-half:]}" for text in texts]
