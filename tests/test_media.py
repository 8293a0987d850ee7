"""Pictures, PDFs, audio and video."""

import base64
import io
import random
import re
import shutil
import wave

import pytest
from PIL import Image
from pypdf import PdfReader
from support.media import pdf, picture
from support.server import Fail, Say, use

from treadle import Agent, TreadleError
from treadle.core.media import media_type_of
from treadle.core.pictures import fitted, scaling
from treadle.providers.wires.messages_stream import _citation

pytestmark = pytest.mark.usefixtures("every_provider")
CLAUDE, GPT, GEMINI = "claude-sonnet-5-6", "openai/gpt-5.5", "gemini/gemini-3-pro"
BLIND, QWEN = "deepseek/deepseek-chat", "qwen/qwen3-vl-plus"
SEEING = [CLAUDE, GPT, "openai-chat/gpt-5.5"]
MP4 = b"\0\0\0\x18ftypmp42" + bytes(range(200))


def wav():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8_000, 0, "NONE", ""))
        sound.writeframes(bytes(800))
    return file.getvalue()


def noise(side, seed=0):
    Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(side * side * 3)).save(f := io.BytesIO(), "png")
    return f.getvalue()


def files_in(request):
    found = re.findall(r'(?:base64,|"data": ?")([A-Za-z0-9+/=]{60,})', request.text)
    return [base64.b64decode(one) for one in found]


def opened(data):
    return Image.open(io.BytesIO(data))


def read(server, model, path, settings=None, **arguments):
    server.play(use("Read", file_path=path, **arguments), "Done.")
    agent = Agent(model, settings=settings or {})
    return agent.run_sync("Look."), server.requests[-1]


@pytest.mark.parametrize("model", SEEING)
def test_files_reach_each_vendor(server, write, model):
    write("wide.txt", picture((9_000, 40)))
    write("spec.pdf", pdf("one", "two"))
    server.play(Say(calls=[(name[:4], "Read", {"file_path": name}) for name in ("wide.txt", "spec.pdf")]), "Done.")
    Agent(model, settings={"request": {"citations": True}}).run_sync("Look.")
    request = server.requests[1]
    shot, document = files_in(request)
    assert opened(shot).size == (2_000, 16)
    assert [page.extract_text() for page in PdfReader(io.BytesIO(document)).pages] == ["one", "two"]
    assert "9000x40 pixels" in request.text
    if model == CLAUDE:
        result, _, cited = request.body["messages"][-1]["content"][:3]
        assert [block["type"] for block in result["content"]] == ["text", "image"]
        assert (cited["title"], cited["citations"]) == ("spec.pdf", {"enabled": True})


@pytest.mark.parametrize("blind", [BLIND, "deepseek-anthropic/deepseek-chat", "openai/any"])
async def test_a_switch_of_model_never_breaks_the_session(server, write, home, caplog, blind):
    write("a.png", picture())
    write("a.pdf", pdf("WORDS-OF-THE-PDF"))
    server.play(use("Read", file_path="a.png"), "One.")
    async with Agent(CLAUDE).session() as session:
        await session.run("Look.", pictures=[picture(colour="blue")], mentions=["a.pdf"])
        await session.set_model(blind)
        await session.run("And you?")
        await session.set_model(CLAUDE)
        await session.run("Again.")
    _, seen, unseen, again = server.requests
    assert not files_in(unseen)
    assert "WORDS-OF-THE-PDF" in unseen.text
    assert unseen.text.count("which you cannot see") == 2
    assert len(files_in(seen)) == 3
    assert files_in(again) == files_in(seen)
    assert caplog.text.count("is not known to take pictures. Set mediaModel") == 1
    assert "iVBOR" not in next(home.rglob("*.jsonl")).read_text()


async def test_another_model_describes_what_this_one_cannot_take(server, write, caplog):
    write("bug.wav", wav())
    write("bug.png", picture())
    server.play(use("Read", file_path="bug.png"), "A red square.", use("Read", file_path="bug.wav"), "Silence.", "Ok.")
    agent = Agent(BLIND, settings={"mediaModel": GEMINI})
    result = await agent.run("Why is it red?")
    asked = server.requests[1]
    assert (asked.body["model"], files_in(asked), "tools" in asked.body) == ("gemini-3-pro", [picture()], False)
    assert "Why is it red?" in asked.text
    assert "describes such files" in caplog.text
    async with agent.session(resume=result.session_id) as session:
        await session.run("More.")
    assert len(server.requests) == 6
    assert "A red square." in server.requests[-1].text
    assert "Silence." in server.requests[-1].text
    assert server.requests[-1].prefix[: len(server.requests[-2].prefix)] == server.requests[-2].prefix


def test_a_describer_that_fails_costs_only_the_description(server, write, caplog):
    write("a.png", picture())
    server.play(use("Read", file_path="a.png"), Fail(400, "No."), use("Read", file_path="."), "Done.")
    assert Agent(BLIND, settings={"mediaModel": CLAUDE}).run_sync("Look.").text == "Done."
    assert "could not describe a file" in caplog.text
    assert "which you cannot see" in server.requests[-1].text


@pytest.mark.parametrize(
    ("model", "data", "part"),
    [
        (GEMINI, wav(), "input_audio"),
        (GEMINI, MP4, "image_url"),
        (QWEN, MP4, "video_url"),
        (QWEN, wav(), ""),
        (CLAUDE, MP4, ""),
    ],
    ids=["audio", "gemini-video", "video", "no-audio", "no-video"],
)
def test_audio_and_video_go_to_models_that_take_them(server, write, model, data, part):
    write("clip", data)
    _, request = read(server, model, "clip")
    assert files_in(request) == [data] * bool(part)
    assert f'"{part}"' in request.text if part else "cannot see or hear" in request.text


@pytest.mark.parametrize("model", SEEING)
def test_a_refused_file_is_left_out_and_its_text_stays(server, write, model):
    write("a.pdf", pdf("WORDS-OF-THE-PDF"))
    server.play(use("Read", file_path="a.pdf"), Fail(400, "Invalid content part type: file"), "Done.")
    assert Agent(model).run_sync("Look.").text == "Done."
    assert not files_in(server.requests[-1])
    assert "WORDS-OF-THE-PDF" in server.requests[-1].text


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "messages.content.type 参数非法，取值范围 ['text']"),
        (400, "输入的图片无法解析"),
        (400, "The error info is [Unexpected item type in content]."),
        (400, "messages[1].content must be a string"),
        (400, "Input data may contain inappropriate content."),
        (400, "Request contains an invalid argument."),
        (400, "Request payload size exceeds the limit: 20971520 bytes."),
        (400, "Exceeded limit on max bytes to request body : 6291456"),
        (400, "Invalid request: total message size 5943865 exceeds limit 2097152"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
)
async def test_a_refused_picture_is_known_in_each_vendors_words(server, status, words):
    server.play(Fail(status, words), "Done.")
    async with Agent(QWEN).session() as session:
        await session.run("Look.", pictures=[picture()])
    assert [len(files_in(request)) for request in server.requests] == [1, 0]


@pytest.mark.parametrize(("model", "words"), [(BLIND, "No model is named vision."), (CLAUDE, "An invalid argument.")])
async def test_a_picture_is_not_blamed_for_another_fault(server, model, words):
    server.play("One.", Fail(400, words), "Two.")
    async with Agent(CLAUDE).session() as session:
        await session.run("Look.", pictures=[picture()])
        await session.set_model(model)
        with pytest.raises(TreadleError, match=words):
            await session.run("More.")
        await session.set_model(CLAUDE)
        await session.run("Again.")
    assert files_in(server.requests[-1]) == [picture()]


@pytest.mark.parametrize(("data", "reads", "most"), [(picture(), 45, 40), (noise(690), 11, 9)], ids=["number", "bytes"])
def test_the_oldest_files_make_room_for_the_newest(server, write, caplog, data, reads, most):
    for number in range(reads):
        write(f"{number}.png", data)
    server.play(*(use("Read", file_path=f"{number}.png") for number in range(reads)), "Done.")
    Agent(CLAUDE).run_sync("Look.")
    counts = [request.text.count('"image/png"') for request in server.requests]
    assert counts[: most + 2] == [*range(most + 1), most // 2]
    assert "A picture (0.png) was attached here" in server.requests[-1].text
    assert caplog.text.count("The oldest are left out") == 1


async def test_a_fork_keeps_what_was_read_and_a_lost_file_becomes_words(server, write, home):
    write("a.png", picture())
    server.play(use("Read", file_path="a.png"), "One.")
    agent = Agent(CLAUDE)
    first = await agent.run("Look.")
    async with agent.session(resume=first.session_id, fork=True) as fork:
        await fork.run("Again.")
        shutil.rmtree(next(home.rglob(f"sessions/{first.session_id}/")))
        await fork.run("Again.")
        assert files_in(server.requests[-1]) == [picture()]
        shutil.rmtree(next(home.rglob(f"sessions/{fork.id}/")))
    async with agent.session(resume=fork.id) as resumed:
        await resumed.run("Again.")
    assert "no longer shown" in server.requests[-1].text


def test_a_rule_keeps_a_picture_from_the_model(server, write):
    write("a.png", picture())
    _, request = read(server, CLAUDE, "a.png", {"permissions": {"deny": ["Read(*.png)"]}})
    assert not files_in(request)


@pytest.mark.parametrize(
    ("arguments", "first", "last"),
    [({}, 1, 20), ({"offset": 21}, 21, 30), ({"pages": "3-4"}, 3, 4), ({"pages": "7"}, 7, 7), ({"offset": -2}, 29, 30)],
    ids=str,
)
def test_a_long_pdf_is_read_in_parts(server, write, arguments, first, last):
    write("a.pdf", pdf(*(f"text {number}." for number in range(1, 31))))
    wanted = [f"text {number}." for number in range(first, last + 1)]
    _, request = read(server, BLIND, "a.pdf", **arguments)
    assert re.findall(r"text \d+\.", request.text) == wanted
    assert (f"offset={last + 1}" in request.text) == (last < 30)
    _, request = read(server, CLAUDE, "a.pdf", **arguments)
    assert [page.extract_text() for page in PdfReader(io.BytesIO(files_in(request)[0])).pages] == wanted


def test_a_citation_counts_pages_from_the_start_of_the_file():
    cited = _citation({"document_title": "a.pdf, pages 21-30", "start_page_number": 2, "end_page_number": 3})
    assert (cited.title, cited.place) == ("a.pdf", "page 22")


@pytest.mark.parametrize(("model", "sent"), [(QWEN, ["image/jpeg"]), (CLAUDE, ["application/pdf"]), (BLIND, [])])
def test_a_scan_reaches_any_model_that_can_see(server, write, model, sent):
    write("scan.pdf", picture((300, 400), "pdf"))
    _, request = read(server, model, "scan.pdf")
    assert [media_type_of(data) for data in files_in(request)] == sent


def test_a_pdf_with_a_known_secret_goes_as_redacted_text(server, write, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-0123456789abcdef")
    write("a.pdf", pdf("Use key-0123456789abcdef here"))
    _, request = read(server, CLAUDE, "a.pdf")
    assert not files_in(request)
    assert re.search(r"Use (?!key-0123).* here", request.text)


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (noise(40)[:900], "The picture is damaged"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "must be PNG"),
        (pdf("a")[:200], "The PDF is damaged"),
        (pdf("a", password="x"), "needs a password"),
        (MP4 + bytes(14_000_000), "over 14 MB"),
        (b"BM is short for benchmark. ID3 and GIF89a are formats.", "short for benchmark"),
        ("GIF89a 是一种格式".encode(), "GIF89a"),
    ],
    ids=["cut", "heic", "pdf", "locked", "large", "text", "chinese"],
)
def test_what_cannot_be_sent_is_explained(server, write, data, says):
    write("file.png", data)
    _, request = read(server, GEMINI, "file.png")
    assert says in request.body["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("given", "says"),
    [([b"text"], "must be PNG"), ([picture()[:30]], "damaged"), ([picture()] * 41, "at most 40")],
    ids=["format", "cut", "number"],
)
async def test_a_picture_that_a_provider_would_refuse_is_never_logged(home, given, says):
    async with Agent(CLAUDE).session() as session:
        with pytest.raises(TreadleError, match=says):
            session.stream("Look.", pictures=given)
    assert not list(home.rglob("*.jsonl"))


@pytest.mark.parametrize(
    ("kind", "mode", "colour"),
    [
        *((kind, "RGB", "red") for kind in ("png", "jpeg", "gif", "webp", "bmp", "tiff", "avif")),
        *(("png", mode, "red") for mode in ("P", "RGBA")),
        ("jpeg", "CMYK", (0, 255, 255, 0)),
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [(1, 1), (64, 48), (30, 4_000)], ids=str)
def test_any_picture_is_made_fit_and_then_stays_as_it_is(kind, mode, colour, size):
    fit = fitted(picture(size, kind, mode, colour))
    image = opened(fit.data)
    assert fit.media_type == Image.MIME[image.format] in ("image/png", "image/jpeg")
    assert 16 <= min(image.size) <= max(image.size) <= 2_000
    red, green, _ = image.convert("RGB").getpixel((0, 0))
    assert red > green + 50
    assert fitted(fit.data).data == fit.data


def test_a_photograph_is_turned_upright_and_forgets_where_it_was_taken():
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "AT-HOME"
    fit = fitted(picture((4_000, 3_000), "jpeg", exif=exif))
    assert (fit.original, fit.shown, opened(fit.data).size) == ((3_000, 4_000), (1_500, 2_000), (1_500, 2_000))
    assert b"AT-HOME" not in fit.data


def test_deep_grey_keeps_its_shades():
    image = Image.new("I;16", (20, 20), 60_000)
    image.putpixel((0, 0), 30_000)
    image.save(file := io.BytesIO(), "png")
    assert opened(fitted(file).data).getpixel((0, 0)) == 127


@pytest.mark.filterwarnings("ignore:::PIL.Image")
def test_limits_on_bytes_and_pixels(monkeypatch):
    monkeypatch.setattr(scaling, "LARGEST", 20_000)
    assert len(fitted(noise(400)).data) <= 20_000
    with pytest.raises(TreadleError, match="100 million pixels"):
        fitted(picture((11_000, 10_000), mode="1", colour=0))


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp", "bmp", "tiff"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_mangled_picture_is_mended_or_refused(kind):
    chance, whole = random.Random(kind), picture((40, 30), kind)
    for _ in range(60):
        data = bytearray(whole)
        data[chance.randrange(min(len(data), 160))] = chance.randrange(64)
        try:
            fit = fitted(bytes(data[: chance.choice([len(data), len(data), chance.randrange(len(data))])]))
        except TreadleError:
            continue
        assert max(opened(fit.data).convert("RGB").size) <= 2_000
