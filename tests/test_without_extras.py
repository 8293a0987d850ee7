"""What a plain install does in place of an extra. test_install.py tries a real one."""

import base64
import io
import json
import random
import shlex
import sys
import zlib

import pytest
from PIL import Image, ImageOps
from support.media import pdf
from support.server import use

from treadle import Agent, TreadleError
from treadle.core import extras
from treadle.core.media import media_type_of
from treadle.core.pictures import png, trimming
from treadle.retrieval import grammars
from treadle.retrieval.syntax import added_faults
from treadle.testing import ScriptedModel, call


def noise(size, mode="RGB"):
    return Image.frombytes("RGBA", size, random.Random(0).randbytes(size[0] * size[1] * 4)).convert(mode)


def saved(image, form, **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def trimmed(data):
    return trimming.trimmed(io.BytesIO(data), media_type_of(data))


FORMS = [
    ("PNG", {}),
    ("JPEG", {}),
    ("JPEG", {"progressive": True}),
    ("GIF", {}),
    ("WEBP", {}),
    ("WEBP", {"lossless": True}),
]


@pytest.mark.parametrize(("form", "options"), FORMS)
def test_a_usual_picture_goes_as_it_is_and_a_damaged_one_is_explained(form, options):
    data, chance = saved(noise((70, 33)), form, **options), random.Random(1)
    assert trimmed(data) == (data, f"image/{form.lower()}", (70, 33), (70, 33), False)
    with pytest.raises(TreadleError, match="damaged"):
        trimmed(data[: len(data) // 2])
    for _ in range(200):
        spoilt = bytearray(data)
        spoilt[chance.randrange(12, 200)] = chance.randrange(256)
        try:
            trimming.trimmed(io.BytesIO(spoilt), f"image/{form.lower()}")
        except TreadleError as error:
            assert "damaged" in str(error) or "`media` extra" in str(error)  # noqa: PT017


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP"])
def test_a_photograph_loses_where_it_was_taken(form):
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "taken at home"
    data = saved(noise((40, 20)), form, exif=exif, xmp=b"taken at home")
    assert b"at home" in data
    assert b"at home" not in (sent := trimmed(data).data)
    assert Image.open(io.BytesIO(sent)).tobytes() == Image.open(io.BytesIO(data)).tobytes()
    if form == "JPEG":
        assert ImageOps.exif_transpose(Image.open(io.BytesIO(sent))).size == (20, 40)


@pytest.mark.parametrize("form", ["GIF", "PNG"])
def test_an_animation_shows_its_first_frame(form):
    first, second = (Image.new("RGB", (20, 20), colour) for colour in ("red", "blue"))
    picture = trimmed(saved(first, form, save_all=True, append_images=[second]))
    sent = Image.open(io.BytesIO(picture.data))
    assert (picture.has_more_frames, sent.n_frames, sent.convert("RGB").getpixel((0, 0))) == (True, 1, (255, 0, 0))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P"])
def test_a_png_is_shrunk_whatever_its_filters(mode):
    image = noise((9, 9), "RGBA").resize((31, 60), Image.Resampling.BICUBIC).convert(mode)
    small = Image.open(io.BytesIO(png.shrunk(saved(image, "PNG", optimize=True), 3))).convert("RGBA")
    whole = image.convert("RGBA")
    assert small.size == (11, 20)
    assert all(small.getpixel((x, y)) == whole.getpixel((x * 3, y * 3)) for x in range(11) for y in range(20))


@pytest.mark.parametrize(
    ("form", "at", "part"),
    [("PNG", 33, b"\0\0\0\0abcd" + zlib.crc32(b"abcd").to_bytes(4)), ("JPEG", 2, b"\xff\xfe\0\2")],
)
def test_a_picture_in_countless_parts_is_refused(form, at, part, monkeypatch):
    monkeypatch.setattr(png, "MOST_PARTS", 50)
    data = saved(noise((20, 20)), form)
    assert trimmed(data[:at] + part * 5 + data[at:] + bytes(1_000)).original == (20, 20)
    with pytest.raises(TreadleError, match="damaged"):
        trimmed(data[:at] + part * 50 + data[at:])


def test_past_the_limits_only_a_png_does_without_the_extra():
    assert trimmed(saved(Image.new("L", (9_000, 40)), "PNG")).shown == (4_500, 20)
    for data in (saved(Image.new("L", (9_000, 40)), "JPEG"), saved(noise((20, 20)), "BMP")):
        with pytest.raises(TreadleError, match=r"`media` extra: .*pillow"):
            trimmed(data)


@pytest.fixture
def grammars_present(monkeypatch):
    def switch(are_present):
        monkeypatch.setattr(grammars, "has_modules", lambda *_: are_present)
        grammars.has_grammars.cache_clear()

    yield switch
    grammars.has_grammars.cache_clear()


def test_code_search_goes_by_words_until_the_grammars_come(play, write, grammars_present):
    write("cart.py", "def total_price():\n    return 1\n")
    steps = [call("CodeSearch", query="total_price", mode=mode) for mode in ("search", "definition", "map")]
    grammars_present(False)
    model = ScriptedModel([*steps, "done"])
    Agent(model).run_sync("Go.")
    search, definition, drawn = model.results
    assert "cart.py" in search.text
    assert "cart.py" in definition.text
    assert "found by words" in definition.text
    assert "`search` extra" in drawn.text
    grammars_present(True)
    assert "total_price" in play(*steps)[2].text


def test_python_and_brackets_in_c_are_checked_without_grammars(grammars_present):
    grammars_present(False)
    faulty = [path for path in ("a.py", "a.c", "a.go") if added_faults(path, "", "f(\n")]
    assert faulty == ["a.py", "a.c"]


def test_the_command_suits_the_installer(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert shlex.split(extras.install_command("desktop"))[-2:] == ["pypdf>=7.4.2", "python-xlib>=0.33"]
    (tmp_path / "pipx_metadata.json").write_text(json.dumps({}))
    assert shlex.split(extras.install_command("sso")) == ["pipx", "inject", tmp_path.name, "cryptography>=44"]
    asked = '[{name = "treadle", extras = ["acp"], editable = "."}, {name = "rich", specifier = ">=15"}]'
    (tmp_path / "uv-receipt.toml").write_text(f'[tool]\npython = "3.11"\nrequirements = {asked}')
    *start, own, flag, other = shlex.split(extras.install_command("sso"))
    assert start == ["uv", "tool", "install", "--python", "3.11", "--editable"]
    assert own.startswith("treadle[acp,sso] @ file://")
    assert (flag, other) == ("--with", "rich>=15")


def packed(*streams):
    """Just the parts of a PDF that a glance looks at."""
    objects = (
        b"1 0 obj <</Filter /FlateDecode>> stream\n%s\nendstream endobj\n" % zlib.compress(one) for one in streams
    )
    return b"%PDF-1.7\n" + b"".join(objects) + b"2 0 obj <</Type /Page>> endobj\n%%EOF"


SECRET = "key-0123456789abcdef"
CODES = "".join(f"{ord(letter) - 0x1F:04x}" for letter in SECRET).encode()


@pytest.mark.parametrize(
    ("data", "arguments", "refusal"),
    [
        (pdf("one", "two"), {}, ""),
        (pdf("one", "two"), {"offset": 2}, "a part of a PDF of 2 pages"),
        (pdf(*"a" * 21), {}, "a part of a PDF of 21 pages"),
        (pdf("a", password="x"), {}, "encrypted"),
        (pdf("a")[:300], {}, "flawed"),
        (packed(bytes(6_000_000)), {}, "large"),
        (packed(rb"BT [(key\05501234) 20 (56789abcdef)] TJ ET"), {}, "a secret"),
        (packed(b"begincmap 1 beginbfrange <0001> <0060> <0020> endbfrange", b"BT <%s> Tj ET" % CODES), {}, "a secret"),
    ],
    ids=range(8),
)
def test_a_pdf_goes_whole_if_that_is_safe(server, write, monkeypatch, data, arguments, refusal):
    monkeypatch.setattr("treadle.features.files.media.has_modules", lambda *_: False)
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
    write("a.pdf", data)
    server.play(use("Read", file_path="a.pdf", **arguments), "Done.")
    Agent("claude-sonnet-5-6").run_sync("Go.")
    sent = server.requests[-1].text
    assert (base64.b64encode(data).decode() in sent, "`media` extra" in sent) == (not refusal, bool(refusal))
    assert refusal in sent


def test_a_server_that_lacks_temporal_names_the_extra(serve, monkeypatch):
    monkeypatch.setattr(extras, "has_modules", lambda *_: False)
    with pytest.raises(TreadleError, match=r"server.temporal needs Treadle's `temporal` extra: .*temporalio"):
        serve([], {"temporal": {"address": "unused.invalid:7233", "remote": "unused"}})
