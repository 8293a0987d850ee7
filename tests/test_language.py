import ast
import re
from pathlib import Path

import pytest

import treadle
from treadle.app import language
from treadle.app.language import catalogue, choose_language, sentences, tr
from treadle.policy.findings import Kind

SOURCE = Path(treadle.__file__).parent
SLOT = r"\{[#*]?\}"


@pytest.fixture(autouse=True)
def chinese():
    choose_language("zh")
    yield
    choose_language("en")


def texts_in(node):
    """Each string but the docstrings, with {} for whatever an f-string puts in."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        for part in node.values:
            yield from texts_in(part.value) if isinstance(part, ast.FormattedValue) else ()
    elif isinstance(node, ast.Constant):
        yield from [node.value] if isinstance(node.value, str) else []
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def texts_under(folder):
    return [text for path in folder.rglob("*.py") for text in texts_in(ast.parse(path.read_text(encoding="utf-8")))]


def test_every_sentence_of_the_terminal_is_translated():
    known = {re.sub(SLOT, "{}", english).strip() for english in catalogue()}
    texts = (re.sub(r"(?<=\.) ?\{\}", "", text) for text in texts_under(SOURCE / "frontends/terminal"))
    prose = {one for text in texts for one in sentences(text.strip()) if re.match(r"[A-Z][a-z]+,? [a-z{]", one)}
    assert len(prose) > 100
    assert sorted(prose - known) == []


def test_no_translation_has_outlived_its_english():
    source = " ".join(texts_under(SOURCE))
    phrases = {part.strip(" .,:;[]`()") for english in catalogue() for part in re.split(SLOT, english)}
    put_together = {
        "more lines",
        "changed tools",
        "No such file or directory",
        "A command made or changed",
        "would move",
        "mode; rules",
        "The user refused it and said",
    }
    assert sorted(one for one in phrases - put_together if one not in source) == []


@pytest.mark.parametrize("english", [english for english in catalogue() if re.search(SLOT, english)])
def test_a_translation_keeps_every_value(english):
    numbers = iter(range(701, 710))
    text = re.sub(SLOT, lambda slot: "5 files" if slot[0] == "{*}" else str(next(numbers)), english)
    assert not tr(text).isascii()
    assert sorted(re.findall(r"70\d", tr(text))) == re.findall(r"70\d", text)


@pytest.mark.parametrize("kind", Kind)
def test_the_reasons_for_a_question_are_translated(kind):
    for form in ("It {}.", "`find . -delete` {}.", "`x` {}: a b.txt."):
        assert kind.value not in tr(form.format(kind.value))
    assert "`cat 2 files`" in tr(f"`cat 2 files` {kind.value}.")


def test_other_text_is_left_alone():
    for text in ("It works.", "all files", "{} files", "Changed my mind", "`a` b."):
        assert tr(text) == text


@pytest.mark.parametrize(
    ("setting", "env", "is_chinese"),
    [
        ("auto", {"LANG": "zh_CN.UTF-8"}, True),
        ("auto", {"LANG": "zh_CN.UTF-8", "LC_ALL": "C"}, False),
        ("auto", {"LANG": "en_US.UTF-8", "LANGUAGE": "zh_CN:en"}, True),
        ("en", {"LANG": "zh_CN.UTF-8"}, False),
        ("简体中文", {}, True),
        ("japanese", {}, False),
    ],
)
def test_the_choice_of_language(monkeypatch, setting, env, is_chinese):
    for name in ("LANG", "LANGUAGE", "LC_ALL", "LC_MESSAGES"):
        monkeypatch.setenv(name, env.get(name, ""))
    language.choose_language(setting)
    assert (tr("Allow it?") == "是否允许？") == is_chinese
