import re
from pathlib import Path

import pytest

from treadle.cli.run import build_parser

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = sorted(code for text in PAGES.values() for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL))


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(server, home, code):
    exec(code, {"__name__": "example"})
    assert '"status":"done"' in next(home.rglob("*.jsonl")).read_text()


def test_links_lead_somewhere():
    links = [path.parent / link for path, text in PAGES.items() for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    assert [link for link in links if not link.exists()] == []


def test_every_flag_is_in_the_manual():
    flags = set(re.findall(r"(?m)^  (?:-\w\b[^-]*)?(--[\w-]+)", build_parser().format_help())) - {
        "--help",
        "--version",
        "--print",
    }
    assert [flag for flag in flags if flag not in PAGES[ROOT / "docs/command.md"]] == []
