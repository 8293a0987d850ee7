"""What the model can ask of the browser."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from treadle.core.tool import about

Action = Literal[
    "open",
    "read",
    "click",
    "double_click",
    "hover",
    "drag",
    "type",
    "press",
    "select",
    "upload",
    "scroll",
    "wait",
    "back",
    "resize",
    "screenshot",
    "console",
    "tab",
    "close",
]


class BrowserInput(Struct, forbid_unknown_fields=True):
    action: Action
    url: Annotated[str, about("A web address, or the path of a file")] = ""
    ref: Annotated[str, about("Such as e5; or a CSS selector")] = ""
    to: Annotated[str, about("The ref to drag to")] = ""
    text: str | None = None
    keys: Annotated[str, about("As in 'Control+a Delete'. With type, they follow the text", max_length=1_000)] = ""
    path: str = ""
    x: Annotated[int, Meta(ge=-(10**7), le=10**7)] | None = None
    y: Annotated[int, Meta(ge=-(10**7), le=10**7)] | None = None
    page: Annotated[int, about("From 1: of a long outline, or among the tabs", ge=0)] = 0
    seconds: Annotated[float, Meta(ge=0, le=120)] = 0
    full_page: bool = False
    accept: Annotated[str, about("'yes' to accept a confirm dialog, or the text for a prompt")] = ""
