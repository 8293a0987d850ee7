"""A workflow's text with {{ expressions }}, and its conditions."""

import json
from contextlib import suppress

from fuzz import text_of
from treadle.workflows.expressions import TemplateError, evaluate
from treadle.workflows.templates import condition, fill, fill_text

_SCOPE = {"inputs": {"n": 3, "s": "{{ a }}\nb\n", "l": [1, "a", {"k": None}]}, "steps": {"a": {"status": "done"}}}
SEEDS = [
    "a {{ inputs.s | lines | join(', ') }} b {{ inputs.l[2].k | default(\"x\") | json }}",
    "{{ not (inputs.n >= 2.5 and 'a' not in inputs.l) or steps.a.status == \"done\" }}",
    "inputs.s | tail(1) | trim | length < [1, true, null] | length",
]
WORDS = ["{{", "}}", " | ", "tail(", "join(", "| json", " in ", "not ", "inputs.l", "[-1]", "1e99", '"\\ud800"', "NaN"]
FINDS = ['a {{ "\\ud800" }}']


def check(data):
    text = text_of(data)
    with suppress(TemplateError):
        json.dumps(fill(text, _SCOPE), allow_nan=False, ensure_ascii=False).encode()  # as the run's record must
    with suppress(TemplateError):
        evaluate(condition(text), _SCOPE)
    assert fill_text("{{ " + json.dumps(text) + " }}", {}) == fill_text("{{ a }}", {"a": text}) == text
