"""A model server on loopback. It plays a script on either wire, and refuses histories that real ones refuse."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # (id, name, arguments); text arguments go out as they are
    thinking: str = ""
    cut_by_limit: bool = False
    fault: str = ""  # "close", "stall", "error", "pings" or "linger"
    piece: int = 0  # characters of text in each event; by default, half
    pause: float = 0  # seconds after each event


@dataclass
class Fail:
    status: int
    message: str = "no"
    headers: dict = field(default_factory=dict)


def bash(command, call_id="call_1"):
    return Say(calls=[(call_id, "Bash", {"command": command})])


def use(tool, /, **arguments):
    """A reply that makes one call. Treadle mends the repeated id."""
    return Say(calls=[("call_1", tool, arguments)])


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _pieces(say):
    return (
        [say.text[at : at + say.piece] for at in range(0, len(say.text), say.piece)] if say.piece else _halves(say.text)
    )


def _raw(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def messages_events(say):
    blocks = []
    if say.thinking:
        deltas = [{"type": "thinking_delta", "thinking": part} for part in _halves(say.thinking)]
        deltas.append({"type": "signature_delta", "signature": f"signed:{say.thinking}"})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if say.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in _pieces(say)]))
    for call_id, name, arguments in say.calls:
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in _halves(_raw(arguments))]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    usage = {
        "input_tokens": 100,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 10,
        "output_tokens": 1,
    }
    opening = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": opening}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = "max_tokens" if say.cut_by_limit else "tool_use" if say.calls else "end_turn"
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 20}})
    return [*events, {"type": "message_stop"}]


def chat_events(say):
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": part} for part in _halves(say.thinking) if part]
    deltas += [{"content": part} for part in _pieces(say) if part]
    for index, (call_id, name, arguments) in enumerate(say.calls):
        opening = {"index": index, "id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        pieces = [{"index": index, "function": {"arguments": part}} for part in _halves(_raw(arguments))]
        deltas += [{"tool_calls": [piece]} for piece in (opening, *pieces)]
    finish = "length" if say.cut_by_limit else "tool_calls" if say.calls else "stop"
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    events = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    usage = {"prompt_tokens": 1100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 1000}}
    return [*events, head | {"choices": [], "usage": usage | {"total_tokens": 1120}}, "[DONE]"]


def frames(events):
    return b"".join(
        (f"event: {event['type']}\n" if "type" in event else "").encode()
        + f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
        for event in events
    )


def complaint(body):
    """Why a real service would answer 400, if it would."""
    json.dumps(body, ensure_ascii=False).encode()  # raises on a lone surrogate
    waiting, used = [], set()
    for message in body["messages"]:
        blocks = message["content"] if isinstance(message["content"], list) else []
        answered = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        answered += [message["tool_call_id"]] if message["role"] == "tool" else []
        if waiting[: len(answered)] != answered or (waiting[len(answered) :] and message["role"] != "tool"):
            return f"calls {waiting} are answered by {answered}"
        waiting = waiting[len(answered) :]
        asked = [b["id"] for b in blocks if b["type"] == "tool_use"] + [c["id"] for c in message.get("tool_calls", ())]
        if not (message["content"] or asked) or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
            return "empty content"
        if len(used | set(asked)) < len(used) + len(asked) or "" in asked:
            return "call ids must be unique"
        waiting, used = waiting + asked, used | set(asked)
    return "the last message must be the user's" if waiting or body["messages"][-1]["role"] == "assistant" else ""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        body, server = json.loads(raw), self.server
        server.requests.append(Received(body, dict(self.headers), self.path, len(raw), self.client_address[1]))
        if problem := complaint(body):
            server.complaints.append(problem)
        step = Fail(400, problem) if problem else next(server.script, Say("done"))
        step = step(body) if callable(step) else step
        if isinstance(step, Fail):
            data = json.dumps({"error": {"message": step.message}}).encode()
            self._head(step.status, {"content-type": "application/json", "content-length": len(data)} | step.headers)
            self.wfile.write(data)
        else:
            self._stream(Say(step) if isinstance(step, str) else step)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, say):
        events = messages_events(say) if self.path.endswith("/messages") else chat_events(say)
        if say.fault in ("close", "stall", "error", "pings"):
            events = events[:-3]  # every argument has arrived, but not the end of the reply
        if say.fault == "error":
            events.append({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for data in (frames([event]) for event in events[:-1] if say.pause):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.server.closing.wait(say.pause)
        data = frames(events[-1:] if say.pause else events)
        self.wfile.write(b"%x\r\n%s\r\n%s" % (len(data), data, b"" if say.fault else b"0\r\n\r\n"))
        if say.fault in ("stall", "linger"):
            self.server.closing.wait(60)
        while say.fault == "pings" and not self.server.closing.wait(0.05):
            self.wfile.write(b"8\r\n: ping\n\n\r\n")
        self.close_connection = bool(say.fault)


@dataclass
class Received:
    body: dict
    headers: dict
    path: str
    size: int
    port: int
    time: float = field(default_factory=time.monotonic)

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def prefix(self):
        """What a prompt cache compares."""
        parts = (self.body.get("tools"), self.body.get("system"), *self.body["messages"])
        return [json.dumps(part).replace(', "cache_control": {"type": "ephemeral"}', "") for part in parts]


class Loopback(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()

    def handle_error(self, *_):
        pass  # clients are killed on purpose

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class ModelServer(Loopback):
    def __init__(self):
        super().__init__(Handler)
        self.requests, self.complaints = [], []
        self.play()

    def play(self, *steps):
        self.script = iter(steps)
