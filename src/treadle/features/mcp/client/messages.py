"""JSON-RPC messages, as servers really send them."""

import json
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from treadle.core.encoding import decode
from treadle.core.errors import ToolError
from treadle.core.messages import Json
from treadle.core.text import one_line, well_formed

T = TypeVar("T")

NO_SUCH_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022

_PAGE_REQUIRED = -32042
_LONGEST_QUOTE = 1_000


class RpcError(ToolError):
    """One request has failed, and the connection goes on."""

    def __init__(self, message: str, code: int = INTERNAL_ERROR, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data


class Call(Struct, frozen=True):
    """A request, or with no `id` a notification."""

    method: str
    params: Json
    id: int | str | None = None

    @property
    def as_json(self) -> Json:
        parts = {"id": self.id, "method": self.method, "params": self.params or None}
        return {"jsonrpc": "2.0"} | {key: part for key, part in parts.items() if part is not None}


class Answer(Struct, frozen=True):
    id: int | str | None
    result: Any = None
    error: Any = None

    @property
    def as_json(self) -> Json:
        return {"jsonrpc": "2.0", "id": self.id} | ({"error": self.error} if self.error else {"result": self.result})

    def outcome(self, status: str = "") -> Json | RpcError:
        """`status` is that of an HTTP response that has failed."""
        match self.error:
            case None if isinstance(self.result, dict):
                return self.result
            case {"code": int(code), "data": {"elicitations": [{}, *_] as pages}} if code == _PAGE_REQUIRED:
                wanted = (f"{page.get('url')} ({page.get('message')})" for page in pages if isinstance(page, dict))
                return RpcError("\n".join(f"The user must first open {page}" for page in wanted), code)
            case {"code": int(code), "message": str(message)}:
                details = f" ({quote(data)})" if (data := self.error.get("data")) else ""
                return RpcError(f"It answered {status or f'with error {code}'}: {message}{details}", code, data)
        return RpcError(f"Its answer breaks the protocol: {quote(self.as_json)}")


Message = Call | Answer


def encoded(message: Message) -> bytes:
    try:
        return msgspec.json.encode(message.as_json)
    except UnicodeEncodeError:
        return well_formed(json.dumps(message.as_json, ensure_ascii=False)).encode()


def messages_in(data: bytes) -> list[Message]:
    """Empty if `data` is not in the protocol, as a line of a log is not."""
    try:
        value = _parsed(data)
    except (ValueError, RecursionError):
        return []
    return [message for one in (value if isinstance(value, list) else [value]) if (message := message_of(one))]


def message_of(value: Any) -> Message | None:
    """An answer that makes no sense still counts, since its request would otherwise wait for its time limit."""
    if not isinstance(value, dict) or "jsonrpc" not in value or not isinstance(value.get("id"), int | str | None):
        return None
    if isinstance(method := value.get("method"), str):
        return Call(method, params if isinstance(params := value.get("params"), dict) else {}, value.get("id"))
    if "result" in value or "error" in value:
        return Answer(value.get("id"), value.get("result"), value.get("error"))
    return None


def read_as(kind: type[T], value: Any) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise RpcError(f"Its answer breaks the protocol: {error}.", INVALID_PARAMS) from None


def quote(value: Any) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), _LONGEST_QUOTE)


def _parsed(data: bytes) -> Any:
    """Servers print banners, leave out the line break after them, and cut text in the middle of a character."""
    try:
        return msgspec.json.decode(data)
    except ValueError:
        text = decode(data if data.lstrip().startswith(b"[{") else data[max(data.find(b'{"'), 0) :])
    return json.loads(well_formed(json.dumps(json.loads(text, strict=False), ensure_ascii=False)))
