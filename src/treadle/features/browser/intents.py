"""What a call would do, as far as that shows before it runs."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec.structs import asdict, replace

from treadle.core.addresses import Address, parse_address
from treadle.core.browsers import FILES_HOST
from treadle.core.effects import Effect, ReadPath, UseBrowser
from treadle.core.errors import ToolError
from treadle.core.paths import missing, reading
from treadle.core.protocols import Host
from treadle.features.browser.inputs import BrowserInput

_FILES = f"http://{FILES_HOST}/"
_ONLY_LOOK = ("read", "screenshot", "console", "wait", "scroll", "resize", "tab", "close")
_NEEDS = {
    "drag": ("ref", "to"),
    "type": ("text",),
    "press": ("keys",),
    "select": ("ref", "text"),
    "upload": ("ref", "path"),
    "resize": ("x", "y"),
}
_MAY_HAVE = {
    **dict.fromkeys(("click", "double_click", "hover", "scroll"), ("ref", "x", "y")),
    "open": ("url",),
    "read": ("page", "text"),
    "type": ("ref", "keys"),
    "press": ("ref",),
    "wait": ("text", "seconds"),
    "screenshot": ("ref", "full_page"),
    "tab": ("page",),
}
_SIDES = range(100, 4_001)
_LIKE_A_FILE = r"(?i)(?!localhost/)([^./]+/|[^/]+\.x?html?$)"


def with_whole_url(args: BrowserInput, site: str, host: Host) -> BrowserInput:
    """A bare port is localhost's, and `/login` is on the site that is open, unless there is such a file."""
    url = args.url.strip()
    if re.fullmatch(r":?\d{2,5}(/.*)?", url) and not host.stat(host.resolve(url.partition("/")[0])):
        return replace(args, url=f"localhost:{url.lstrip(':')}")
    if re.match("/(?!/)", url) and site not in ("", _FILES):
        path = host.resolve(re.split("[?#]", url)[0])
        if not (path.is_relative_to(host.root) or os.path.isfile(path) or os.path.isfile(path / "index.html")):
            return replace(args, url=site + url[1:])
    return args


def unused_in(args: BrowserInput) -> str:
    """A remark and not a refusal, since some models fill in every parameter."""
    taken = ("action", "accept", *_NEEDS.get(args.action, ()), *_MAY_HAVE.get(args.action, ()))
    unused = [name for name, value in asdict(args).items() if value and name not in taken]
    return f"\n[Ignored, as {args.action} has no use for it: {', '.join(unused)}.]" if unused else ""


def effects_of(args: BrowserInput, host: Host) -> list[Effect]:
    _check(args)
    if args.action in _ONLY_LOOK:
        return []
    if args.action == "upload":
        return [UseBrowser(), reading(host, args.path)]
    if args.action == "open" and args.url:
        if file := _file_at(args.url, host):
            return [UseBrowser(), file[0]]
        _web_address(args.url)  # so that nobody is asked about what cannot be opened
    return [UseBrowser()]


def subject_of(args: BrowserInput) -> str:
    url = re.sub(r"^(\w+://)?[^/]*@", r"\1", args.url)
    numbers = " ".join(str(number) for number in (args.x, args.y) if number is not None)
    return " ".join(filter(None, (args.action, url, args.ref, args.to, numbers, args.text, args.keys, args.path)))


def destination(url: str, host: Host) -> tuple[Address, str]:
    """The address to clear, and the whole of it for the browser."""
    if file := _file_at(url, host):
        effect, ending = file
        if not host.stat(Path(effect.path)):
            raise missing(host, Path(effect.path))
        return parse_address(_FILES), _FILES + quote(os.fsencode(effect.path[1:])) + ending
    address = _web_address(url)
    whole = str(address).replace("://", f"://{address.login}@", 1) if address.login else str(address)
    return address, f"{whole}#{address.fragment}" if address.fragment else whole


def as_files(text: str) -> str:
    """With the address of each file as the model would write it."""
    return re.sub(rf"{re.escape(_FILES)}(\S*)", lambda found: f"file:///{unquote(found[1])}", text)


def _check(args: BrowserInput) -> None:
    needed = _NEEDS.get(args.action, ())
    if args.action in ("click", "double_click", "hover") and not args.ref:
        needed = ("ref",) if args.x is None else ("y",)
    if lacking := [name for name in needed if getattr(args, name) in ((None,) if name == "text" else (None, ""))]:
        raise ToolError(f"The action {args.action} needs {', '.join(lacking)}.")
    if args.action == "resize" and not (args.x in _SIDES and args.y in _SIDES):
        raise ToolError(f"The width x and the height y must be from {_SIDES[0]} to {_SIDES[-1]:,} pixels.")


def _file_at(url: str, host: Host) -> tuple[ReadPath, str] | None:
    """With its query and fragment. A bare name is a file's if there is one, or if it ends as a page's does."""
    url = url.strip()
    start = re.match(rf"(?i)file:(//(localhost)?)?(?=/)|http://{re.escape(FILES_HOST)}(?=/)", url)
    if not start and re.match(r"(?i)[a-z][\w+.-]*:|//|\[", url):
        return None
    rest = url[start.end() :] if start else url
    name = rest if not start and host.stat(host.resolve(rest)) else re.split("[?#]", rest)[0]
    path = unquote(name, errors="surrogateescape") if start else name
    first = path.partition("/")[0]
    if not (first in ("", "~") or host.stat(host.resolve(first)) or re.match(_LIKE_A_FILE, path)):
        return None
    is_folder = os.path.isdir(host.resolve(path))
    return reading(host, os.path.join(path, "index.html") if is_folder else path), rest[len(name) :]


def _web_address(url: str) -> Address:
    if re.match(r"(?i)\s*(?!https?:)[a-z][a-z0-9+.-]*:(?!\d+([/?#]|$))", url):
        raise ToolError("The browser opens only http and https addresses, and files.")
    return parse_address(url)
