"""A workflow's file, through the YAML reader and the checker. Nothing is run."""

import tempfile
from contextlib import suppress

from treadle.core.errors import TreadleError
from treadle.workflows.checking import load_plan

SEEDS = [
    'inputs: [a]\nsteps:\n  b: &c {agent: "{{ inputs.a }}", retries: 2}\n  d:\n    <<: *c\n    needs: [b]\n',
    "steps:\n  a:\n    run: |\n      echo \"{{ item }}\" '{{ item }}' $(cat <<E\n      {{ item }}\n      E\n      )\n"
    "    for_each: [1, 2]\n    timeout: 1.5\n",
    "steps:\n  a: {agent: b, output: {type: object, properties: {c: {type: string}}}}\n"
    "  d: {needs: a, when: steps.a.output.c == 'e', run: ls}\n",
]
WORDS = [
    *(
        f"{key}: "
        for key in ("until", "max_rounds", "steps", "tool", "with", "approve", "on_failure", "default", "$ref")
    ),
    *("{{", "}}", "!!", "&a ", "*a", "\n    ", '"\\ud800"', "null", "[]", "{}", "“"),
]
FINDS = []


def check(data):
    with tempfile.NamedTemporaryFile(suffix=".yaml") as file, suppress(TreadleError):
        file.write(data)
        file.flush()
        assert load_plan(file.name).steps
