"""The web app's files, with no browser."""

import json
import re
from pathlib import Path

from treadle.app.language import catalogue, sentences
from treadle.frontends import server

WEB = Path(server.__file__).with_name("web")
SCRIPTS = {path: re.sub(r"(?m)^\s*(//|/?\*).*", "", path.read_text(encoding="utf-8")) for path in WEB.rglob("*.js")}
CODE = "\n".join(SCRIPTS.values())


def test_both_languages_have_every_string():
    chinese = json.loads((WEB / "base/zh.json").read_text(encoding="utf-8"))
    assert set(re.findall(r'\bt\(\s*"([^"]+)"', CODE)) == set(chinese)
    assert re.findall(r'(?<!function )\bt\(\s*[^"\s].*', CODE) == []
    for english, translation in chinese.items():
        assert sorted(re.findall(r"{\d}", english)) == sorted(re.findall(r"{\d}", translation)), english


def test_no_words_bypass_translation():
    rest = re.sub(r'\btr?\(\s*"[^"]+"', "", CODE)
    assert re.findall(r'"[A-Z][a-z]+ [a-z][^"]*"', rest) == []


def test_the_sentences_that_are_shared_with_the_terminal_have_a_translation():
    known = {re.sub(r"\{[#*]?\}", "{}", english) for english in catalogue()}
    texts = ("".join(pair) for pair in re.findall(r'\btr\(\s*(?:"([^"]+)"|`((?:\\`|[^`])+)`)', CODE))
    forms = (re.sub(r"\$\{[^}]*\}", "{}", text).replace("\\`", "`") for text in texts)
    shared = {one.removeprefix("{} ") for form in forms for one in sentences(form)} - {"{}"}
    assert len(shared) > 20
    assert sorted(shared - known) == []


def test_the_refusals_that_the_app_can_meet_have_a_translation():
    known = {re.sub(r"\{[#*]?\}", "{}", english) for english in catalogue()}
    paths = ("hub.py", "served.py", "projects.py", "guard.py", "tasks/manager.py")
    source = "".join((WEB.parent / path).read_text(encoding="utf-8") for path in paths)
    texts = re.findall(r'RefusalError\(\s*"\w+",\s*f?"([^"]+\.)(?:\{[^"]*)?"', source)
    refusals = {one for text in texts for one in sentences(re.sub(r"\{[^}]*\}", "{}", text))}
    assert len(refusals) > 15
    assert sorted(refusals - known) == []


def test_every_file_is_served_with_no_token_and_nothing_else_is(serve):
    http = serve().with_token("").http
    page = http.get("/")
    assert page.headers["content-type"].startswith("text/html")
    assert "trusted-types 'none'" in page.headers["content-security-policy"]
    assert http.get("/", headers={"if-none-match": page.headers["etag"]}).status_code == 304
    for path in WEB.glob("*/*"):
        assert http.get(f"/web/{path.relative_to(WEB)}").content == path.read_bytes()
    for path in ("base/none.js", "%2e%2e/guard.py", "base/..%2f..%2fguard.py", "base/%00", "base"):
        assert http.get(f"/web/{path}").json()["code"] == "not_found"
