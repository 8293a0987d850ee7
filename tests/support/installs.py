"""Puts an installed Treadle to work, for test_install.py and scripts/installs."""

import io
import re
from pathlib import Path

from PIL import Image

from support.server import Say


def picture(form):
    Image.new("RGB", (30, 20), "red").save(file := io.BytesIO(), form)
    return file.getvalue()


def told(server, treadle, *calls):
    """What the model is told about each call. `treadle` runs the program with some arguments."""
    server.play(Say(calls=[(f"c{number}", *one) for number, one in enumerate(calls)]), "Works.")
    done = treadle("-p", "Go.", "--model", "anthropic/claude-sonnet-4-5", "--allowedTools", "Bash,Write")
    assert done.stdout == "Works.\n", done.stderr
    blocks = server.requests[-1].body["messages"][-1]["content"]
    return [str(block["content"]) for block in blocks if block["type"] == "tool_result"]


def lay_out(project: Path):
    (project / "cart.py").write_text("def needle():\n    pass\n")
    (project / "shot.png").write_bytes(picture("PNG"))
    (project / "shot.bmp").write_bytes(picture("BMP"))


def run_plain_task(server, treadle, project: Path):
    """Returns the command that a plain install names for the `media` extra."""
    lay_out(project)
    shell, _, lines, passages, shown, refused = told(
        server,
        treadle,
        ("Bash", {"command": "echo $((6 * 7))"}),
        ("Write", {"file_path": "new.py", "content": "x = 1\n"}),
        ("Grep", {"pattern": "need.e"}),
        ("CodeSearch", {"query": "needle"}),
        ("Read", {"file_path": "shot.png"}),
        ("Read", {"file_path": "shot.bmp"}),
    )
    assert shell == "42", shell
    assert (project / "new.py").read_text() == "x = 1\n"
    assert lines == "cart.py:1:def needle():", lines
    assert "cart.py" in passages, passages
    assert "30x20" in shown, shown
    assert "image/png" in shown, shown
    return re.search(r"`media` extra: (.*)", refused)[1]
