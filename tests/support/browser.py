"""What the tests of the Browser tool share. Every page comes from a file or a loopback server of the test's own."""

import os
import re
import shlex
import shutil
import socket
from importlib.util import find_spec

import pytest

from treadle.testing import call

# A second --disable-features would replace Playwright's.
LEAN = """#!/bin/sh
for word; do
    shift
    case $word in --disable-features=*) word=$word,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup;; esac
    set -- "$@" "$word"
done
exec {} "$@"
"""


def require_chromium():
    if not (find_spec("playwright") and any(map(shutil.which, ("chromium", "google-chrome")))):
        (pytest.fail if os.environ.get("TREADLE_TEST_EVERYTHING") else pytest.skip)("Chromium or Playwright is missing")


def use_lean_chromium(folder, monkeypatch):
    """The installed one, without the address bar's popups, whose drawing takes two fifths of the work of a start."""
    require_chromium()
    script = folder / "lean" / "chromium"
    script.parent.mkdir()
    script.write_text(LEAN.format(shlex.quote(shutil.which("chromium") or shutil.which("google-chrome"))))
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)


def browser(action, **arguments):
    return call("Browser", action=action, **arguments)


def on(words, action="click", **arguments):
    """A step that acts on the element whose line, in the latest outline to have one, holds these words."""

    def step(request):
        texts = (part.text for message in request.messages for part in getattr(message, "results", ()))
        refs = re.findall(rf"\[(\w*e\d+)\] .*{re.escape(words)}", "\n".join(texts))
        return browser(action, ref=refs[-1], **arguments)

    return step


def hurry(monkeypatch, step):
    """A step with a tenth of the time. The others need theirs, to start a browser on a busy machine."""
    from treadle.features.browser.visit import Visit

    patience = Visit._time_limit

    def shorter(visit, seconds):
        monkeypatch.setattr(Visit, "_time_limit", patience)
        return patience(visit, seconds / 10)

    def hurried(request):
        monkeypatch.setattr(Visit, "_time_limit", shorter)
        return step

    return hurried


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
