import pytest
from support.policy import action, judged

from treadle.core.effects import MODES, UseDatabase, conflict

READ, WRITE, MIGRATE = (UseDatabase("shop", access) for access in ("read", "write", "migrate"))


def actions(mode="default", **rules):
    return " ".join(action(effect, mode, tool="Sql", **rules) for effect in (READ, WRITE, MIGRATE))


@pytest.mark.parametrize("mode", MODES)
def test_a_read_runs_in_every_mode_and_a_write_is_grave(mode):
    write = {"plan": "deny", "dontAsk": "deny", "bypassPermissions": "allow"}.get(mode, "ask")
    assert actions(mode) == f"allow {write} {write}"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"allow": ["Sql", "Sql(shop)", "Sql(*:write)", "Sql(shop:*)", "Bash(shop:write)"]}, "allow ask ask"),
        ({"allow": ["Sql(shop:write)"]}, "allow allow ask"),
        ({"allow": ["Sql(shop:migrate)", "Sql(other:write)"]}, "allow ask allow"),
        ({"deny": ["Sql(Shop)"], "allow": ["Sql(shop:write)"]}, "deny deny deny"),
        ({"deny": ["Sql(sh*:write)"]}, "allow deny deny"),
        ({"deny": ["Sql(shop:migrate)", "Sql(other)", "Read(shop)"]}, "allow ask deny"),
        ({"deny": ["Sql(shop:wirte)"]}, "deny deny deny"),
        ({"ask": ["Sql(shop)"]}, "ask ask ask"),
    ],
)
def test_rules_name_a_database_and_what_is_done_to_it(rules, expected):
    assert actions(**rules) == expected


def test_a_write_is_never_allowed_for_good_and_runs_alone():
    assert judged(WRITE, tool="Sql")[1] == ()
    assert (conflict([READ], [READ]), conflict([READ], [WRITE])) == (False, True)
