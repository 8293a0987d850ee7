"""The Desktop tool, on an Xvfb of the tests' own, against a real X program that says what it received."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.processes import eventually

from treadle import Agent
from treadle.core.events import ToolFinished
from treadle.core.messages import Attachment
from treadle.features.desktop.scaling import LONG_SIDE, SHORT_SIDE, Scale
from treadle.features.stuck.patterns import Outcome, find_pattern
from treadle.testing import ScriptedModel, call

CHINESE = "床前明月光，疑是地上霜。举头望明月，低头思故乡。白日依山尽，黄河入海流"  # more characters than unused keys


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def xvfb():
    if not (shutil.which("Xvfb") and find_spec("Xlib") and find_spec("_tkinter")):
        (pytest.fail if os.environ.get("TREADLE_TEST_EVERYTHING") else pytest.skip)("Xvfb, Xlib or Tk is missing")
    words = "Xvfb -displayfd 1 -screen 0 1920x1080x24 -nolisten tcp -noreset".split()  # noqa: SIM905
    with running(*words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{server.stdout.readline().strip()}"


@pytest.fixture(scope="module")
def display():
    with xvfb() as name:
        yield name


@pytest.fixture
def received(display, tmp_path):
    log, program = tmp_path / "events", Path(__file__).parent / "support/window.py"

    def received(*kinds):
        events = map(json.loads, log.read_text().split("\n")[:-1])
        return [event for event in events if event[0] in kinds]

    env = os.environ | {"DISPLAY": display, "LC_ALL": "C.UTF-8"}
    with log.open("w") as output, running(sys.executable, program, stdout=output, env=env):
        assert eventually(lambda: received("ready"))
        yield received


@pytest.fixture
def use(play, display):
    return lambda *steps, **options: play(*steps, settings=enabled(display), **options)


def enabled(display):
    return {"desktop": {"enabled": True, "display": display}}


def desktop(action, **arguments):
    return call("Desktop", action=action, **arguments)


def test_it_is_off_until_the_user_enables_it(play, write, display):
    write(".treadle/settings.json", json.dumps(enabled(display)))
    assert "There is no tool named Desktop" in play(desktop("screenshot"))[0].text
    assert not play(desktop("screenshot"), trust=True)[0].is_error


@pytest.mark.parametrize("options", [{}, {"allowed_tools": ["*", "Bash"]}, {"permission_mode": "plan"}])
def test_even_a_screenshot_needs_leave(use, options):
    (result,) = use(desktop("screenshot"), **{"permission_mode": "auto"} | options)
    assert "Permission denied. It uses the desktop, outside the sandbox" in result.text


def test_a_click_lands_on_what_a_scaled_screenshot_shows(use, received, home):
    def click_on_red(request):
        (picture,) = map(Image.open, home.rglob("*.png"))
        assert picture.size == (1365, 768)
        left, top, right, bottom = picture.getchannel("G").point(lambda green: 255 * (green < 128)).getbbox()
        return desktop("click", x=(left + right) // 2, y=(top + bottom) // 2)

    zoom = desktop("zoom", x=1080, y=660, to_x=1040, to_y=620)
    results = use(desktop("screenshot"), click_on_red, zoom, permission_mode="default", allowed_tools=["Desktop"])
    ((_, button, x, y),) = received("down")
    assert (button, abs(x - 1500) <= 2, abs(y - 900) <= 2) == (1, True, True)
    assert "1365x768 pixels. The pointer is at (1066, 640)" in results[1].text
    detail = min(map(Image.open, home.rglob("*.png")), key=lambda picture: picture.width)
    assert detail.getchannel("G").histogram()[0] == 20 * 20


def test_the_mouse(use, received):
    results = use(
        desktop("click", x=0, y=0, button="right"),
        desktop("click", x=1364, y=767, button="middle", keys="ctrl+shift"),
        desktop("move", x=455, y=256),
        desktop("scroll", direction="up", amount=2),
        desktop("drag", x=91, y=64, to_x=910, to_y=512),
        desktop("double_click", x=455, y=512),
    )
    assert [result.text for result in results if result.is_error] == []
    assert eventually(lambda: received("double"))
    assert [event[1:] for event in received("down")][:5] == [
        [3, 0, 0],
        [2, 1919, 1079, "shift", "ctrl"],
        [4, 640, 360],
        [4, 640, 360],
        [1, 128, 90],
    ]
    assert received("dragged")
    assert ["up", 1, 1280, 720] in received("up")


def test_typing_in_any_script_leaves_the_layout_as_it_was(use, received, display):
    from Xlib.display import Display

    def layout():
        return [[keysym for keysym in row if keysym] for row in Display(display).get_keyboard_mapping(8, 248)]

    before, text = layout(), f"Hi <there> $(x) é É ß {CHINESE}!"
    lock = desktop("key", keys="CapsLock")
    use(desktop("type", text=text), lock, desktop("type", text="aB\r\n", keys="CapsLock"))
    assert eventually(lambda: received("key")[-1][1] == "Caps_Lock")
    assert "".join(event[2] for event in received("key")) == text + "aB\r"
    assert layout() == before


def test_keys(use, received):
    use(desktop("key", keys="Ctrl+S enter page_down ctrl + shift + t F5 ctrl++"))
    pressed = [[event[1], *event[3:]] for event in received("key") if not event[1].endswith("_L")]
    assert pressed == [["s", "ctrl"], ["Return"], ["Next"], ["T", "shift", "ctrl"], ["F5"], ["plus", "shift", "ctrl"]]


def test_bad_input_does_nothing(use, received):
    cases = [
        (desktop("click", x=1365, y=5), "outside the screenshot, which is 1365x768"),
        (desktop("click", x=5), "needs y"),
        (desktop("click", coordinate=[5, 5]), "unknown field `coordinate`"),
        (desktop("drag", x=1, y=1), "needs to_x, to_y"),
        (desktop("key", keys="a Escpae"), "no key named 'Escpae'. Did you mean escape?"),
        (desktop("type", text="ab\x1b"), "cannot be typed"),
    ]
    for result, (_, cause) in zip(use([step for step, _ in cases]), cases, strict=True):
        assert cause in result.text
    assert received("down", "key") == []


async def test_an_interrupt_ends_the_typing_with_no_key_down(display, received):
    model = ScriptedModel([desktop("type", text="A" * 9_000)])
    async with Agent(model, permission_mode="bypassPermissions", settings=enabled(display)).session() as session:
        run = asyncio.create_task(session.run("Go."))
        await asyncio.to_thread(eventually, lambda: received("key"))
        session.interrupt()
        assert (await run).status == "interrupted"
    assert eventually(lambda: len(received("key")) == len(received("released")) < 9_000)


def test_a_display_that_is_missing(play, monkeypatch):
    pytest.importorskip("Xlib")
    monkeypatch.delenv("DISPLAY", raising=False)
    assert "There is no X display" in play(desktop("screenshot"), settings=enabled(""))[0].text
    assert "The display nonsense cannot be used" in play(desktop("screenshot"), settings=enabled("nonsense"))[0].text


@given(st.tuples(st.integers(1, 8_000), st.integers(1, 8_000)), st.data())
def test_every_pixel_of_a_screenshot_leads_to_one_on_the_screen_and_back(size, data):
    scale = Scale.fitting(size)
    assert max(scale.shown) <= LONG_SIDE
    assert min(scale.shown) <= SHORT_SIDE
    point = data.draw(st.tuples(*(st.integers(0, side - 1) for side in scale.shown)))
    assert all(0 <= at < side for at, side in zip(scale.on_screen(point), size, strict=True))
    assert scale.in_screenshot(scale.on_screen(point)) == point


def test_the_same_call_with_a_new_picture_is_no_sign_of_being_stuck():
    def step(blob):
        finished = ToolFinished(
            "1", "Desktop", "A screenshot.", False, 0, attachments=(Attachment(blob, "image/png", 1),)
        )
        return frozenset({Outcome.of(desktop("scroll"), finished)})

    assert find_pattern([*map(step, "aaaa")])
    assert not find_pattern([*map(step, "abcd")])
