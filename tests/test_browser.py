"""What the Browser tool does in a page, with a real Chromium. A test takes many steps, since a start is costly."""

import asyncio
import gc
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.browser import browser, hurry, on, use_lean_chromium
from support.processes import eventually, is_alive, start_treadle, treadle
from support.server import Say
from support.server import use as reply
from support.site import Page, Site

from treadle import Agent
from treadle.features.browser import outline
from treadle.host.keeper import process_table
from treadle.testing import ScriptedModel, call

SHOP = """<title>商店</title><body style="margin:0"><h1>Shop</h1>
<form onsubmit="say(`${who.value} wants ${size.value}`); return false">
  <label>Name <input id=who></label> <select id=size><option>Small<option value=L>Large</select>
</form>
<button onclick="say(confirm('Sure?') ? 'sure' : 'unsure')">Remove</button>
<button onclick="say(prompt('Which?'))">Rename</button>
<button onclick="console.log('fine'); console.error('bad', 7); fetch('gone.json'); missing()">Break</button>
<button onclick="setTimeout(() => say('at last'), 700)">Later</button>
<button onclick="file.click()" ondblclick="say('twice')">Attach</button>
<input id=file type=file hidden onchange="this.files[0].text().then(text => say(this.files[0].name + ':' + text))">
<b id=from draggable=true onmouseover="say('over')">From</b>
<b id=to ondragover="return false" ondrop="say('dropped')">To</b>
<a href="next.html">Next</a> <a href="next.html" target=_blank>Aside</a> <a href="a.txt" download>Save</a>
<iframe srcdoc="<button onclick=&quot;parent.say('framed')&quot;>Inner</button>"></iframe>
<p id=out>Nothing yet</p><table><tr><td>tea<td>3</table>
<div style="position:absolute; left:0; top:400px; width:50px; height:50px; background:red"
  onclick="say(`at ${event.clientX},${event.clientY}`)"></div>
<div style="height:6000px"></div><script>say = text => out.textContent = text</script>"""


@pytest.fixture
def chromium(tmp_path, monkeypatch):
    use_lean_chromium(tmp_path, monkeypatch)


@pytest.fixture
def use(play, chromium):
    return lambda *steps, **options: [one.text for one in play(*steps, **{"permission_mode": "auto"} | options)]


@pytest.fixture
def check(use):
    """Takes pairs of a step and what its result must hold."""

    def check(*cases, **options):
        texts = use(*(step for step, *_ in cases), **options)
        for text, (_, *wanted) in zip(texts, cases, strict=True):
            assert [words for words in wanted if words not in text] == [], text
        return texts

    return check


@pytest.fixture
def shop(write):
    write("next.html", "<title>Next</title><button onclick='window.close()'>Done</button>")
    write("a.txt", "héllo")
    return browser("open", url=str(write("商 店.html", SHOP).name))


def test_working_a_page(check, shop, project, write, monkeypatch):
    from treadle.features.browser import tabs  # which needs Playwright

    def with_quiet(seconds, step):
        """From this step on. What a handler does at once needs no wait."""
        return lambda request: monkeypatch.setattr(tabs, "_QUIET_SECONDS", seconds) or step(request)

    write("empty.html", "<button onclick='document.open()'>Clear</button>")
    texts = check(
        (shop, f"商店 (file://{project}/商 店.html)", 'h1 "Shop"', 'textbox "Name"', "row: tea | 3"),
        (with_quiet(0, on("combobox", "select", text="Large")), '+ option "Large" selected'),
        (on("combobox", "select", text="Huge"), "There is no option 'Huge'. Choose from Small, Large."),
        (on("textbox", "type", text="张三", keys="enter"), "张三 wants L"),
        (browser("press", keys="ctrl+a Backspace Page Up B Enter"), "B wants L"),
        (on("Remove"), "text: unsure", "A dialog (confirm) said 'Sure?', and was dismissed"),
        (on("Remove", accept="yes"), "text: sure"),
        (on("Remove", accept="No"), "text: unsure"),
        (on("Rename", accept="新名"), "text: 新名"),
        (on("Later"),),
        (browser("wait", text="at last"),),
        (browser("wait", text="never", seconds=0.1), "'never' did not appear within 0.1 s"),
        (on("Attach", "double_click"), "text: twice"),
        (browser("hover", ref="#from"), "text: over"),
        (on("Inner"), "text: framed"),
        (browser("click", x=20, y=410), "at 20,410"),
        (browser("click", ref="@e999"), "The page has no @e999"),
        (browser("click", ref="f99e1"), "The page has no f99e1"),
        (browser("click", ref="button"), "matches 5 elements"),
        (browser("press", keys="Hyper"), "Unknown key"),
        (with_quiet(tabs._QUIET_SECONDS, on("Save")), "A download of a.txt was not saved"),
        (on("Break"), "console.error: bad 7", "gone.json got 404", "Uncaught ReferenceError: missing is not defined"),
        (browser("console"), "console.log: fine", "console.error: bad 7"),
        (on("Attach", "upload", path="a.txt"), "a.txt:héllo"),
        (browser("drag", ref="#from", to="#to"), "text: dropped"),
        (on("Aside"), "A new tab opened", "Tab 2: this one", 'button "Done"'),
        (browser("tab", page=1), "Tab 1: this one"),
        (browser("tab", page=2), "Tab 2: this one"),
        (on("Done"), 'h1 "Shop"'),
        (on('link "Next"'), "next.html)"),
        (on("Remove"), "The page has no"),
        (browser("back"), 'h1 "Shop"'),
        (browser("open", url="empty.html"),),
        (on("Clear"), "The page shows nothing"),
        (browser("close"), "The browser is closed"),
        (browser("read"), "No page is open"),
    )
    assert "Shop" not in texts[3]  # only what changed
    assert [text for text in texts if "outside-data" in text] == []
    assert sorted(path.name for path in project.iterdir()) == ["a.txt", "empty.html", "next.html", "商 店.html"]


def test_checking_a_form_and_then_an_edit_of_it(check, write, project):
    form = """<meta charset=utf-8><script src=a.js defer></script><a href="页.html">链接</a><form method=post>
        <label>姓名 <input required onkeyup="out.textContent = '找' + value"></label><p id=out></p>
        <input type=number id=age><input type=date id=day><input type=checkbox id=agree>
        <select><option>北京<option>上海</select><button>提交</button></form>"""

    def edit(word, step):
        script = f"out.textContent = '{word}'; console.log('{word}')"
        kept = Page(script, "text/javascript", headers={"cache-control": "max-age=600"})
        return lambda _: site.pages.update({"/a.js": kept}) or step

    with Site() as site:
        site.pages["/"] = form
        texts = check(
            (call("Bash", command="true"),),
            (edit("first", browser("open", url=str(site.server_port))), "text: first", "url=页.html"),
            (on("提交"), 'keeps its form from being sent. "姓名": '),
            (on('"姓名"', "type", text="张三"), "找张三"),
            (browser("type", ref="#age", text=30), "focused: 30"),
            (browser("type", ref="#day", text="2020/1/2"), "in the form 2030-12-31"),
            (browser("type", ref="#agree", text="yes"), "so use click"),
            (browser("type", ref="select", text="上海"), '"上海" selected'),
            (browser("click", ref="text=提交"), "Use a ref from the outline"),
            (on("提交"),),
            (edit("second", browser("open")), "text: second", "sent the form again"),
            (edit("third", browser("open", url=f"localhost:{site.server_port}")), "text: third"),
            (edit("fourth", browser("open", url="/#/cart")), "text: fourth"),
            (lambda _: write(".mcp.json", "{}") and browser("console", path="log.txt"), "no use for it: path"),
            (call("Bash", command="ls -a"), ".mcp.json"),
            (browser("open", url=site.url.replace("http", "https")), "may speak only http"),
            (browser("open", url=f"{site.url}/页"), f"{site.url}/页 got 404"),
            settings={"sandbox": {"network": {"localPorts": [site.server_port]}}},
        )
    assert "姓名" not in texts[4]  # which has only lost the focus
    assert re.findall(r"console.log: (\w+)", texts[13]) == ["fourth"]
    assert sum("origin" in map(str.lower, visit.headers) for visit in site.visits) == 2  # as a POST has
    assert [text for text in texts if "Blocked" in text] == []
    assert (project / ".mcp.json").exists()  # the browser is no background job


def test_screenshots_long_pages_and_a_crash(check, shop, write, home):
    rows = "".join(f"<p>第 {number} 行<button>Buy</button>" for number in range(700))
    write("long.html", rows.encode("gbk"))
    write("lazy.html", "Above<div style='height:20000px'></div><iframe loading=lazy src=next.html></iframe>")
    check(
        (shop,),
        (browser("resize", x=400, y=600),),
        (browser("screenshot"), "the window is 400x600 at (0, 0)"),
        (browser("scroll", y=1000), "at (0, 1000)"),
        (browser("screenshot", full_page=True), "at (0, 1000)", "has 4000 pixels", "one of its pixels is 2.00"),
        (browser("open", url="long.html"), "第 0 行", "Page 1 of 2"),
        (browser("read", page=2), "第 699 行"),
        (browser("read", page=9), "There is no page 9"),
        (browser("read", text="第 555 行"), "第 555 行\n["),
        (browser("open", url="lazy.html"), "Above"),
        (kill("--type=renderer"), "The page crashed"),
        (browser("read"), "No page is open"),
    )
    window, whole = sorted(map(Image.open, home.rglob("*.png")), key=lambda picture: picture.height)
    assert (window.size, window.getpixel((20, 420))[:3], whole.size) == ((400, 600), (255, 0, 0), (200, 2000))


def test_a_model_that_cannot_see_gets_the_layout(chromium, server, every_provider, write):
    write("a.html", "<button style='position:absolute; left:30px; top:40px; width:80px; height:20px'>Pay</button>")
    server.play(reply("Browser", action="open", url="a.html"), reply("Browser", action="screenshot"), Say("done"))
    Agent("deepseek/deepseek-v4-pro", permission_mode="auto").run_sync("Go.")
    sent = json.dumps(server.requests[-1].body)
    assert 'button \\"Pay\\" @30,40 80x20' in sent
    assert "base64" not in sent


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"action": "click"}, "needs ref"),
        ({"action": "scroll", "direction": "up"}, "unknown field `direction`"),
        ({"action": "upload", "ref": "e1"}, "needs path"),
        ({"action": "resize", "x": 5, "y": 500}, "from 100 to 4,000"),
        ({"action": "open", "url": "chrome://settings"}, "only http and https addresses, and files"),
        ({"action": "open", "url": "view-source:file:///a"}, "only http and https addresses, and files"),
        ({"action": "open", "url": "indx.html"}, "indx.html does not exist"),
        ({"action": "open", "url": "dist/index.html"}, "dist/index.html does not exist"),
    ],
)
def test_bad_input(use, arguments, cause):
    assert cause in use(call("Browser", **arguments))[0]


def test_a_browser_that_is_missing_or_broken(use, shop, write):
    assert "which is not a program" in use(shop, settings={"browser": {"path": "~/none"}})[0]
    write("~/broken", "#!/bin/sh\necho 'libnss3.so is missing' >&2; exit 1").chmod(0o755)
    assert "could not start: libnss3.so is missing" in use(shop, settings={"browser": {"path": "~/broken"}})[0]


def test_a_missing_extra(play, shop, monkeypatch):
    monkeypatch.setattr("treadle.core.extras.has_modules", lambda *_: False)
    assert "needs Treadle's `browser` extra" in play(shop)[0].text


def descendants(pid):
    table, found = process_table(), {pid}
    while more := {child for child, parent, _ in table if parent in found} - found:
        found |= more
    return found - {pid}


def started(words):
    """Among this test's own processes."""
    rows = subprocess.getoutput(f"ps -ww -o pid=,args= -p {','.join(map(str, descendants(os.getpid())))}")
    return [int(row.split()[0]) for row in rows.splitlines() if words in row]


def kill(victim):
    def step(request):
        for pid in started(victim):
            os.kill(pid, signal.SIGKILL)
        return browser("read")

    return step


def test_a_dead_driver_costs_one_call_and_so_does_a_page_that_hangs(check, shop, write, monkeypatch, caplog):
    monkeypatch.setattr("treadle.features.browser.visit._SIGN_OF_LIFE_SECONDS", 0.5)
    write("a.html", "<button onclick='for (;;);'>Spin</button>")
    check(
        (shop,),
        (kill("run-driver"), "The page crashed"),
        (browser("open", url="a.html"), 'button "Spin"'),
        (hurry(monkeypatch, browser("click", x=20, y=15)), "stopped answering"),
        (browser("read"), "No page is open"),
        settings={"browser": {"timeoutSeconds": 20}},
    )
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_an_interrupt_leaves_the_browser_fit_for_use(chromium, shop):
    with Site() as site:
        site.pages["/"] = lambda _: site.closing.wait() and Page()
        model = ScriptedModel([shop, browser("open", url=site.url), on("Inner"), "done"])
        settings = {"sandbox": {"network": {"localPorts": [site.server_port]}}}
        async with Agent(model, permission_mode="auto", settings=settings).session() as session:
            run = asyncio.create_task(session.run("Go."))
            assert await asyncio.to_thread(eventually, lambda: site.visits, 60)
            session.interrupt()
            assert (await run).status == "interrupted"
            await session.run("Go on.")
            assert "text: framed" in model.results[-1].text
            assert not session._context.host.is_busy
            renderers = started("--type=renderer")
    assert renderers
    assert eventually(lambda: not any(map(is_alive, renderers)))


def test_the_browser_ends_when_treadle_is_killed(chromium, server, shop, monkeypatch):
    with tempfile.TemporaryDirectory() as temp:  # Chromium's sockets need a short path
        monkeypatch.setenv("TMPDIR", temp)
        server.play(reply("Browser", **shop.input), reply("Browser", action="wait", seconds=100))
        with start_treadle("-p", "Go.", "--permission-mode", "auto") as process:
            assert eventually(lambda: len(server.requests) == 2, 60)
            children = descendants(process.pid)
            process.kill()
        assert len(children) > 3
        assert eventually(lambda: not any(map(is_alive, children)), 40)
        assert list(Path(temp).glob("playwright*")) == []


def test_doctor_starts_it(chromium):
    done = treadle("doctor")
    assert re.search(r"(?m)^Browser +/\S+, version \d+.*\n(.*\n)?Desktop +off", done.stdout)
    assert done.returncode == 0, done.stdout
    settings = {"browser": {"path": "false"}, "desktop": {"enabled": True, "display": "nonsense"}}
    told = treadle("doctor", "--settings", json.dumps(settings)).stdout
    assert re.search(r"could not start.*PROBLEM\nDesktop .*nonsense cannot be used.*PROBLEM", told)


WORDS = st.text(min_size=1, max_size=8)
NODES = st.recursive(
    WORDS,
    lambda inner: st.fixed_dictionaries(
        {"role": st.sampled_from(["generic", "row", "cell", "button"]), "children": st.lists(inner, max_size=3)}
    ),
)


def texts_in(node):
    return [node] if isinstance(node, str) else [text for child in node["children"] for text in texts_in(child)]


@given(st.lists(NODES), st.integers(1, 200))
def test_no_text_is_lost_from_an_outline_or_its_pages(nodes, size):
    lines = list(outline.outline(nodes))
    assert "\n".join(outline.pages_of(lines, size)) == "\n".join(lines)
    assert all(text in "\n".join(lines) for node in nodes for text in texts_in(node))
