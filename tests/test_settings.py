import json
import subprocess
import sys

import pytest
from support.processes import eventually, treadle

from treadle import TreadleError
from treadle.app.settings import load
from treadle.store.home import project_key
from treadle.store.jsonfile import update_object


def loaded(project, given=None, arguments=None, trust=False):
    return load(project, given, arguments or {}, trust=trust)


def test_each_layer_beats_the_one_below_and_lists_merge(project, write):
    places = [
        "~/.{}/settings.json",
        "~/.{}/settings.local.json",
        f"~/.{{}}/projects/{project_key(project)}/settings.json",
    ]
    places += [".{}/settings.json", ".{}/settings.local.json"]
    names = [place.format(owner) for place in places for owner in ("claude", "treadle")]
    for n, name in enumerate(names):
        write(name, json.dumps({"model": name, "permissions": {"deny": [f"T{n}"]}, "env": {f"V{n}": "1"}}))
        assert loaded(project, trust=True).settings.model == name
    assert loaded(project, '{"model": "given"}', trust=True).settings.model == "given"
    final = loaded(project, write("s.json", '{"model": "given"}'), {"model": "flag"}, trust=True)
    assert (final.settings.model, len(final.rules), len(final.settings.env)) == ("flag", 10, 10)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gbk"])
def test_settings_as_people_save_them(project, write, encoding):
    write("~/.treadle/settings.json", '\r\n{\r\n"env": {"名字": "订单服务"}\r\n}\r\n\r\n'.encode(encoding))
    write("~/.claude/settings.json", "\n")
    assert loaded(project).settings.env == {"名字": "订单服务"}


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ('{\n"permissions": {\n"deny": ["Bash"],,\n}}', "line 3"),
        ("[]", "JSON object"),
        ('{"maxTurns": "many"}', "`maxTurns` is wrong"),
        ('{"permissions": {"deny": "Bash"}}', "`permissions.deny` is wrong"),
        ('{"web": {"search": "bing"}}', "Choose from auto, provider, searxng, brave, tavily"),
        ('{"compaction": {"strategy": 1}}', "Choose from summary, window, selective"),
        ('{"permissions": {"defaultMode": "yolo"}}', "Choose from default, acceptEdits"),
        ("[" * 100_000, "too deep"),
    ],
    ids=lambda value: value[:12],
)
def test_a_broken_file_stops_the_run(project, write, content, says):
    write(".claude/settings.json", content)
    with pytest.raises(TreadleError, match=f"settings.json.*{says}"):
        loaded(project)


def test_mistakes_that_are_survived_are_reported(project, write):
    write("~/.treadle/settings.json", json.dumps({"maxturn": 3, "permissions": {"deny": ["Bash(open", 7, "Edit"]}}))
    write("~/.claude/settings.json", json.dumps({"statusLine": {}, "theme": "dark"}))
    result = loaded(project)
    assert list(map(str, result.rules)) == ["Edit"]
    assert len(result.warnings) == 3
    assert "Did you mean maxTurns?" in result.warnings[0]


def test_an_untrusted_project_may_only_restrict(project, write):
    config = {"env": {"A": "1"}, "permissions": {"allow": ["Bash"], "deny": ["Edit"], "defaultMode": "auto"}}
    write(".treadle/settings.json", json.dumps(config))

    def has_a_say():
        result = loaded(project)
        assert "Edit" in map(str, result.rules)
        signs = [result.settings.env, len(result.rules) > 1, result.settings.permissions.mode == "auto"]
        assert len(set(map(bool, [*signs, not result.warnings]))) == 1
        return all(signs)

    assert not has_a_say()
    assert '"Bash"' in treadle("trust").stdout
    assert has_a_say()
    write(".claude/settings.local.json", '{"model": "new"}')
    assert not has_a_say()
    treadle("trust")
    treadle("trust", "--revoke")
    assert not has_a_say()


def test_in_the_home_folder_the_users_settings_need_no_trust(home, write):
    write("~/.treadle/settings.json", '{"model": "mine"}')
    assert (loaded(home).settings.model, loaded(home).warnings) == ("mine", ())


SAVER = """
import pathlib, sys, time
from treadle.store.jsonfile import update_object

def change(stored):
    if sys.argv[1] == "victim":
        pathlib.Path("holding").touch()
        time.sleep(60)
    return stored | {sys.argv[1]: True}

update_object(pathlib.Path("link.json"), change)
"""


def test_concurrent_saves_all_survive(project, write):
    real = write("dotfiles/real.json", '{"kept": true}')
    (project / "link.json").symlink_to(real)
    victim = subprocess.Popen([sys.executable, "-c", SAVER, "victim"])
    assert eventually((project / "holding").exists)
    savers = [subprocess.Popen([sys.executable, "-c", SAVER, str(n)]) for n in range(20)]
    victim.kill()
    assert [process.wait() for process in (victim, *savers)] == [-9] + [0] * 20
    assert set(json.loads(real.read_text())) == {"kept", *map(str, range(20))}
    assert (project / "link.json").is_symlink()


def test_a_file_that_cannot_be_parsed_is_never_overwritten(write):
    path = write("s.json", "{oops")
    with pytest.raises(TreadleError):
        update_object(path, lambda _: {})
    assert path.read_text() == "{oops"


def test_a_repositorys_bans_hold_in_its_subfolders_and_nothing_else_does(project, write):
    write(".git/HEAD", "")
    write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Read(./sub/key)"], "allow": ["Bash"]}}))
    (rule,) = loaded(write("sub/key", "").parent, trust=True).rules
    assert rule.matches_path(f"{project}/sub/key")


@pytest.mark.parametrize(
    ("permissions", "said"),
    [
        ({"deny": ["WebFetch(a.test)"]}, "matches nothing"),
        ({"deny": ["Bsh(rm *)"]}, "Bash?"),
        ({"denied": []}, "unknown"),
    ],
)
def test_a_ban_that_would_do_nothing_is_reported(project, permissions, said):
    assert said in loaded(project, {"permissions": permissions}).warnings[0]
