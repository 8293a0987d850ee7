"""A permission rule, and a command, path or host to hold it against. Nothing is run."""

from support.policy import judged, rules

from fuzz import APART, parts_of
from treadle.app.settings.rules import doubt_about
from treadle.core.effects import Connect, ReadPath, WritePath
from treadle.policy.rules import split_rules

SEEDS = [
    APART.join(pair)
    for pair in (
        ("Bash(git push:*)", "git push origin"),
        ("Bash(A=1 npm run * --x)", "A=1 npm run b --x | cat"),
        ("Read(./src/**/[a-c]?.py)", "src/x/b1.py"),
        ("Edit(~/a/*), Read", "../home/u/a/b"),
        ("WebFetch(domain:*.例.test:80)", "a.例.test"),
        ("mcp__a__*", "a"),
    )
]
WORDS = ["Bash(", "Read(", "Edit(", "domain:", "**/", "*", "//", "../", "[!", "]", ":*", "&&", "$(", "'", APART]
FINDS = [f"Read({'*a' * 30}b){APART}{'a' * 99}", f"Bash({'a*' * 30}b){APART}'{'a' * 99}"]


def check(data):
    text, subject = parts_of(data, 2)
    assert all(split_rules([one]) == [one] for one in split_rules([text]))
    if (rule := rules(deny=[text])[0]) is None:
        return
    assert rules(deny=[str(rule)]) == (rule,)
    doubt_about(rule)
    path = f"/p/{subject[:4096]}"
    calls = {"Bash": subject, "Read": ReadPath(path), "Edit": WritePath(path), "WebFetch": Connect(subject[:255], 80)}
    tool = rule.tool if rule.tool in calls else "Bash"
    if judged(calls[tool], tool=tool, allow=[text], deny=[text])[0].action == "allow":
        assert judged(calls[tool], tool=tool)[0].action == "allow", "a rule allows what it does not deny"
