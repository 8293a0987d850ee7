"""A diagnosis as text, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from treadle.app.language import tr
from treadle.core.messages import Json
from treadle.core.secrets import Redactor
from treadle.core.text import one_line
from treadle.frontends.why.diagnosis import Diagnosis
from treadle.frontends.why.findings import Evidence, Finding

JSON_VERSION = 1

LAYERS = {"model": "the Model layer", "middle": "the Middle layer", "application": "the Application layer"}
_CONFIDENCE = {"high": "The evidence is strong.", "medium": "The evidence is fair."}
_VERDICTS = {
    "unclear": "Something went wrong, but the evidence is too thin to name a layer.",
    "unsuited": "This task does not suit an agent as it stands.",
    "healthy": "The log shows no failure of any layer.",
    "running": "The run is still under way.",
}


class Line(NamedTuple):
    text: str
    style: str = ""
    indent: int = 0


def lines_of(diagnosis: Diagnosis) -> Iterator[Line]:
    run, findings = diagnosis.run, diagnosis.findings
    heading = tr(f"Session {_short(run.log.session_id)}, run {run.number} of {len(run.log.runs)}")
    yield Line(f"{heading}: {one_line(Redactor().redact(run.prompt[:1_000]), 70)}" if run.prompt else heading, "dim")
    if diagnosis.layer:
        sureness = _CONFIDENCE[findings[0].weight.name.lower()]
        yield Line(tr(f"Most likely {LAYERS[diagnosis.layer]} failed. {sureness}"), "bold")
    else:
        yield Line(tr(_VERDICTS[diagnosis.verdict]), "bold")
    yield from (Line(tr(remark)) for remark in diagnosis.remarks)
    yield from evidence_lines(diagnosis.evidence)
    for finding in findings:
        yield from _finding_lines(finding, diagnosis)
    if cited := [one for finding in findings for one in finding.evidence if one.step] or diagnosis.evidence:
        command = f"treadle trace {_short(cited[0].session_id)} --at {max(cited[0].step, 1)}"
        if run.log.steps[-1]:
            yield Line("")
            yield Line(tr(f"To see what the model was sent: `{command}`"), "dim")


def _finding_lines(finding: Finding, diagnosis: Diagnosis) -> Iterator[Line]:
    layer = LAYERS[finding.layer]
    is_cause = finding is diagnosis.findings[0] and diagnosis.layer
    yield Line("")
    if is_cause:
        yield Line(tr(finding.summary))
    elif diagnosis.layer and diagnosis.is_symptom(finding):
        yield Line(f"{tr('What followed from it:')} {tr(finding.summary)}", "dim")
        return
    else:
        lead = f"Also, in {layer}:" if diagnosis.layer else f"A guess, in {layer}:"
        yield Line(f"{tr(lead)} {tr(finding.summary)}")
    yield from evidence_lines(finding.evidence)
    yield Line(f"{tr('Remedy:')} {tr(finding.remedy)}")


def evidence_lines(evidence: Sequence[Evidence]) -> Iterator[Line]:
    for one in evidence:
        place = tr(f"step {one.step}") if one.step else tr("at the start")
        yield Line(f"{one.session_id.partition('/')[2]} {place}  {one.text}".lstrip(), "dim", 2)


def as_json(diagnosis: Diagnosis) -> Json:
    """In English, whatever the language."""
    findings = [
        {
            "rule": finding.rule,
            "layer": finding.layer,
            "confidence": finding.weight.name.lower(),
            "is_symptom": diagnosis.is_symptom(finding),
            "summary": finding.summary,
            "remedy": finding.remedy,
            "evidence": msgspec.to_builtins(finding.evidence),
        }
        for finding in diagnosis.findings
    ]
    return {
        "version": JSON_VERSION,
        "session_id": diagnosis.run.log.session_id,
        "run": diagnosis.run.number,
        "status": diagnosis.run.status or None,
        "verdict": diagnosis.verdict,
        "layer": diagnosis.layer,
        "findings": findings,
        "evidence": msgspec.to_builtins(diagnosis.evidence),
        "remarks": list(diagnosis.remarks),
    }


def _short(session_id: str) -> str:
    main, slash, agent = session_id.partition("/")
    return main[:8] + slash + agent
