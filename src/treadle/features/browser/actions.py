"""What each action does to a page."""

import asyncio
import mimetypes
import re
from contextlib import suppress
from pathlib import Path

from playwright.async_api import Error, FilePayload, Locator, Page
from playwright.async_api import TimeoutError as PlaywrightTimeoutError

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.errors import ToolError
from treadle.core.paths import judged_path
from treadle.core.protocols import Host
from treadle.core.text import some
from treadle.features.browser.inputs import BrowserInput

LARGEST_UPLOAD = 50_000_000
WAIT_SECONDS = 10

_KEYS = """Control Shift Alt Meta Enter Escape Tab Backspace Delete Insert Space Home End PageUp PageDown ArrowUp
    ArrowDown ArrowLeft ArrowRight"""
_KEY_NAMES = {
    **{name.lower().removeprefix("arrow"): name for name in _KEYS.split()},
    **{f"f{number}": f"F{number}" for number in range(1, 13)},
    "ctrl": "Control",
    "cmd": "Meta",
    "return": "Enter",
    "esc": "Escape",
    "del": "Delete",
}
_FORMATS = {
    "date": "2030-12-31",
    "time": "23:59",
    "datetime-local": "2030-12-31T23:59",
    "month": "2030-12",
    "week": "2030-W52",
}
_WOULD_TAKE = "(_, [type, value]) => Object.assign(document.createElement('input'), {type, value}).value"
_NOT_TYPED_IN = {"checkbox": "click", "radio": "click", "file": "upload"}


async def act(page: Page, args: BrowserInput, context: Context) -> None:
    match args.action:
        case "click" | "double_click" | "hover":
            await _point(page, args)
        case "drag":
            await (await element(page, args.ref)).drag_to(await element(page, args.to), steps=5)
        case "type" | "press":
            await _type(page, args)
        case "select":
            await _select(await element(page, args.ref), args.text or "")
        case "upload":
            control = await element(page, args.ref)
            await _upload(page, control, await threads.call(_payload, context.host, judged_path(context), args.path))
        case "scroll":
            await _scroll(page, args)
        case "wait":
            await _wait(page, args)
        case "back":
            before = page.url
            if not await page.go_back(wait_until="commit", timeout=0) and page.url == before:
                raise ToolError("There is no earlier page.")
        case "resize":
            await page.set_viewport_size({"width": args.x or 0, "height": args.y or 0})


async def element(page: Page, ref: str) -> Locator:
    found = re.fullmatch(r"[\[@]?(?:ref=)?((?:f\d+)?e\d+)(\].*)?", ref.strip())
    locator = page.locator(f"aria-ref={found[1]}" if found else f"css={ref}")
    try:
        matches = await locator.count()
    except Error:
        matches = 0  # its frame has gone, or it is no selector
    if matches > 1:
        raise ToolError(f"{ref} matches {matches} elements. Use a ref from the outline.")
    if not (matches or found):
        raise ToolError(f"{ref} is no CSS selector that matches. Use a ref from the outline, such as e5.")
    if not matches:
        raise ToolError(f"The page has no {ref}. It may have changed, so read it again.")
    return locator


def chords_in(keys: str) -> list[str]:
    """In Playwright's spelling."""
    keys = re.sub(r"(?i)\b(page|arrow) (?=up|down|left|right)", r"\1", keys.replace(" + ", "+"))
    chords = (re.split(r"(?<=[^+])\+", chord) for chord in keys.split())
    return ["+".join(map(_key_name, chord)) for chord in chords]


def _key_name(name: str) -> str:
    return _KEY_NAMES.get(name.lower().replace("_", "").removeprefix("arrow"), name)


async def _point(page: Page, args: BrowserInput) -> None:
    clicks = 2 if args.action == "double_click" else 1
    if args.ref and args.action == "hover":
        await (await element(page, args.ref)).hover()
    elif args.ref:
        await (await element(page, args.ref)).click(click_count=clicks, no_wait_after=True)
    elif args.action == "hover":
        await page.mouse.move(args.x or 0, args.y or 0)
    else:
        await page.mouse.click(args.x or 0, args.y or 0, click_count=clicks)


async def _type(page: Page, args: BrowserInput) -> None:
    """With no ref, wherever the focus is."""
    is_typing = args.action == "type"
    if args.ref:
        field = await element(page, args.ref)
        await (_fill(field, args.text or "") if is_typing else field.focus())
    elif is_typing:
        await page.keyboard.type(args.text or "")
    for chord in chords_in(args.keys):
        await page.keyboard.press(chord)


async def _fill(field: Locator, text: str) -> None:
    kind = await field.evaluate("field => String((field.control ?? field).type)")
    if kind.startswith("select"):
        await _select(field, text)
    elif kind in _NOT_TYPED_IN:
        raise ToolError(f"That is a {kind} input, so use {_NOT_TYPED_IN[kind]}.")
    elif kind in _FORMATS and text and not await field.evaluate(_WOULD_TAKE, [kind, text.strip()]):
        raise ToolError(f"A {kind} input takes its text in the form {_FORMATS[kind]}.")
    else:
        await field.fill(text)
        await field.page.keyboard.press("Shift")  # filling presses no key, and many a page waits for a keyup


async def _select(menu: Locator, text: str) -> None:
    """Several choices come on a line each."""
    options = await menu.evaluate("menu => [...menu.options ?? []].map(option => [option.label, option.value])")
    if not options:
        raise ToolError("That is not a <select> with options. Click it, and then click the option.")
    for choice in text.split("\n"):
        if not any(choice in option for option in options):
            raise ToolError(f"There is no option {choice!r}. Choose from {some([name for name, _ in options], 30)}.")
    await menu.select_option(text.split("\n"))


def _payload(host: Host, path: Path, given: str) -> FilePayload:
    """The browser is handed the content, and never a path."""
    with host.open(path) as file:
        if len(content := file.read(LARGEST_UPLOAD + 1)) > LARGEST_UPLOAD:
            raise ToolError(f"{given} is over {LARGEST_UPLOAD // 10**6} MB.")
    media_type = mimetypes.guess_type(given)[0] or "application/octet-stream"
    return {"name": Path(given).name, "mimeType": media_type, "buffer": content}


async def _upload(page: Page, control: Locator, file: FilePayload) -> None:
    if await control.evaluate("control => control.type === 'file'"):
        await control.set_input_files(file)
        return
    async with page.expect_file_chooser() as chooser:
        await control.click()
    await (await chooser.value).set_files(file)


async def _scroll(page: Page, args: BrowserInput) -> None:
    """With a ref and a distance, inside that element."""
    has_distance, size = bool(args.x or args.y), page.viewport_size or {"width": 0, "height": 0}
    if args.ref and not has_distance:
        await (await element(page, args.ref)).scroll_into_view_if_needed()
        return
    if args.ref:
        await (await element(page, args.ref)).hover()
    else:
        await page.mouse.move(size["width"] / 2, size["height"] / 2)
    await page.mouse.wheel(args.x or 0, (args.y or 0) if has_distance else size["height"] * 0.9)


async def _wait(page: Page, args: BrowserInput) -> None:
    if not args.text:
        await asyncio.sleep(args.seconds or 1)
        return
    seconds = args.seconds or WAIT_SECONDS
    with suppress(PlaywrightTimeoutError):
        await page.get_by_text(args.text).filter(visible=True).first.wait_for(timeout=seconds * 1000)
        return
    raise ToolError(f"{args.text!r} did not appear within {seconds:g} s.")
