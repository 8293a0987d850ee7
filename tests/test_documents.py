import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.media import pdf

from treadle.core import documents
from treadle.core.documents import markdown_of_html, pdf_pages
from treadle.core.errors import TreadleError

CHINESE = "安装指南：请先下载软件，然后运行。"


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<title>T</title><nav>menu</nav><script>x()</script><p>a_b", "# T\n\na_b"),
        ("<title>Guide - Site</title><div>ad</div><main><h1>Guide</h1>text</main>", "# Guide\n\ntext"),
        ("<p hidden>no<p style='display: none'>no<p>yes", "yes"),
        ("<ul><li>a<li>b</ul>", "- a\n- b"),
        ("<a href='../x y'>x</a> <a href='javascript:f()'>y</a>", "[x](https://site.test/x%20y) y"),
        ("<img src='data:image/png;base64,AAAA' alt=chart>", "chart"),
        ("<pre><code class=language-py>a<br>  ```</code></pre>", "````py\na\n  ```\n````"),
        ("<table><tr><th>a<th>b<tr><td>1|2<td>3</table>", "| a | b |\n| --- | --- |\n| 1\\|2 | 3 |"),
        ("<table><tr><td><pre>a\nb</pre></table>", "```\na\nb\n```"),
        ("10<sup>6</sup>, 2<sup>n-1</sup>, 1<sup>st</sup><sup>[2]</sup>", "10^6, 2^(n-1), 1st[2]"),
        ("<details><summary>Why</summary>Because</details>Next<aside>Note</aside>", "Why\n\nBecause\n\nNext\n\nNote"),
        ("<ul><li><input type=checkbox disabled checked> a<li><input type=checkbox disabled> b", "- [x] a\n- [ ] b"),
        ("<![odd]>AT&T", "AT&T"),
        pytest.param("<div>" * 5_000 + "deep<script>x()</script>", "deep", id="deep"),
        pytest.param("kept" + "<a " * 50_000, "kept", id="unfinished"),
    ],
)
def test_markdown(html, expected):
    assert markdown_of_html(html.encode(), base_url="https://site.test/docs/page") == expected


@pytest.mark.parametrize("actual", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("declared", ["", "utf-8", "GB2312", "iso-8859-1", "nonsense", "hex"])
def test_a_declaration_may_be_wrong_or_missing(actual, declared):
    assert markdown_of_html(f"<meta charset='{declared}'><p>{CHINESE}".encode(actual)) == CHINESE
    assert markdown_of_html(f"<p>{CHINESE}".encode(actual), charset=declared) == CHINESE


def test_a_declared_charset_is_used():
    assert markdown_of_html("Привет".encode("koi8-r"), charset="KOI8-R") == "Привет"
    assert markdown_of_html("镕𠀀".encode("gb18030"), charset="gb2312") == "镕𠀀"


TAGS = ["p", "li", "ol", "table", "tr", "td", "pre", "a", "h1", "main", "code", "dd", "br", "video"]


@given(st.lists(st.sampled_from([*(f"<{end}{tag}>" for tag in TAGS for end in ("", "/")), "word"]), max_size=30))
def test_any_markup_converts_without_its_scripts(parts):
    text = markdown_of_html(f"<p>first</p>{''.join(parts)}<script>NOISE</script>".encode())
    assert "NOISE" not in text
    assert "first" in text or "<main>" in parts


def test_pdf_pages():
    assert pdf_pages(pdf("one", "", "three")) == ["one", "", "three"]


def test_a_bad_pdf_gives_its_cause_and_no_noise(caplog):
    with pytest.raises(TreadleError, match="damaged"):
        pdf_pages(pdf("one")[:200])
    with pytest.raises(TreadleError, match="password"):
        pdf_pages(pdf("one", password="secret"))
    assert not caplog.records


def test_a_conversion_gives_up_in_time(monkeypatch):
    monkeypatch.setattr(documents, "CONVERSION_SECONDS", -1)
    for convert, data in ((markdown_of_html, b"<p>a"), (pdf_pages, pdf("a"))):
        with pytest.raises(TreadleError, match="too complex"):
            convert(data)
