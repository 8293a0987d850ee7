"""A file of settings, with its hooks and MCP servers. Nothing is run."""

import json
import re
import tempfile
from pathlib import Path

from treadle.app.settings.checking import check as check_layer
from treadle.app.settings.layers import Layer
from treadle.app.settings.mcp_sources import Entry, slips_in_servers
from treadle.app.settings.rules import rules_in
from treadle.core.errors import TreadleError
from treadle.features.hooks.config import read_hooks
from treadle.store.jsonfile import read_object

SEEDS = [
    json.dumps(values, separators=(",", ":"))
    for values in (
        {"permissions": {"dney": ["Read(a)"], "deny": ["Read(a/*)", "Bash(a *)"]}, "env": {"A": 1}, "maxTurns": 2},
        {"hooks": {"Stop": [{"matcher": "a|b+", "hooks": [{"command": "a", "timeot": 1, "timeout": 1}]}]}},
        {"mcpServers": {"a": {"comand": "a", "oauth": {"scope": "a"}}}, "sandbox": {"filesystem": {"denyRead": ["a"]}}},
        {"roles": {"a": {"deny": ["Edit"], "modes": ["plan"]}}, "databases": {"a": {"url": "a.db"}}},
        {"models": {"a/*": {"request": {"temperature": 1}, "chat": {"price": {"input": 1, "output": 2}}}}},
    )
]
WORDS = ["\n", "\r", "“", "：", "\\u0000", "\\ud800", "{99999999999}", "(", "[[", "(?i)"]
FINDS = [
    '{"\\ud800":1}',
    '{"models":{"a":{"\\ud800":1}}}',
    '{"hooks":{"Stop":["\\ud800",{"\\ud800":1},{"matcher":"a{99999999999}","hooks":[]}]}}',
]


def check(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        try:
            layer = Layer(file.name, read_object(Path(file.name)), Path(file.name).parent)
            said = list(check_layer(layer))
        except TreadleError as error:
            assert re.search(f"{file.name}|the role", str(error))  # noqa: PT017
            return
        rules_in([layer], layer.base, said)
        list(read_hooks(layer.values.get("hooks", {}), file.name, {}, said, layer.where))
        said += slips_in_servers(
            {name: Entry(file.name, one) for name, one in layer.values.get("mcpServers", {}).items()}
        )
    assert all(one.startswith((f"In {file.name}, line ", "In the role")) for one in said)
