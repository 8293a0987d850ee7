"""A model server on loopback. It plays a script on any wire, and refuses histories that real ones refuse."""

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
    events: list | None = None  # sent in place of all that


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


def responses_events(say):
    items = []  # each as it starts, its deltas, and as it ends
    if say.thinking:
        opening = {"type": "reasoning", "id": "rs_1", "summary": []}
        summary = [{"type": "summary_text", "text": say.thinking}]
        deltas = [("reasoning_summary_text.delta", {"summary_index": 0, "delta": p}) for p in _halves(say.thinking)]
        items.append((opening, deltas, {"summary": summary, "encrypted_content": f"sealed:{say.thinking}"}))
    if say.text:
        opening = {"type": "message", "id": "msg_1", "role": "assistant", "status": "in_progress", "content": []}
        part = {"type": "output_text", "text": "", "annotations": []}
        deltas = [("content_part.added", {"content_index": 0, "part": part})]
        deltas += [("output_text.delta", {"content_index": 0, "delta": p, "logprobs": []}) for p in _pieces(say)]
        items.append((opening, deltas, {"status": "completed", "content": [part | {"text": say.text}]}))
    for call_id, name, arguments in say.calls:
        is_bare = name == "apply_patch" and isinstance(arguments, str)
        kind, key = ("custom_tool_call", "input") if is_bare else ("function_call", "arguments")
        opening = {"type": kind, "id": f"fc_{call_id}", "call_id": call_id, "name": name, key: ""}
        deltas = [(f"{kind}_{key}.delta", {"delta": part}) for part in _halves(_raw(arguments))]
        items.append((opening, deltas, {key: _raw(arguments)}))
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "in_progress", "output": []}
    events = [("created", {"response": head})]
    for index, (opening, deltas, ending) in enumerate(items):
        place = {"output_index": index}
        events.append(("output_item.added", place | {"item": opening}))
        events += [(kind, place | {"item_id": opening["id"]} | fields) for kind, fields in deltas]
        events.append(("output_item.done", place | {"item": opening | ending}))
    usage = {"input_tokens": 1100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 1000}}
    status = "incomplete" if say.cut_by_limit else "completed"
    whole = {"status": status, "usage": usage, "output": [opening | ending for opening, _, ending in items]}
    events.append((status, {"response": head | whole}))
    return [{"type": f"response.{kind}", "sequence_number": at} | fields for at, (kind, fields) in enumerate(events)]


EVENTS = {"messages": messages_events, "completions": chat_events, "responses": responses_events}


def frames(events, **style):
    return b"".join(
        (f"event: {event['type']}\n" if "type" in event else "").encode()
        + f"data: {event if isinstance(event, str) else json.dumps(event, **style)}\n\n".encode()
        for event in events
    )


def complaint(body):
    """Why a real service would answer 400, if it would."""
    json.dumps(body, ensure_ascii=False).encode()  # raises on a lone surrogate
    if "input" in body:
        return _complaint_about_items(body["input"])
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
    is_paused = any(block["type"] == "server_tool_use" for block in blocks)
    return (
        "the last message must be the user's" if waiting or (message["role"] == "assistant" and not is_paused) else ""
    )


def _complaint_about_items(items):
    asked = [(item["type"], item["call_id"]) for item in items if item["type"].endswith("_call") and "call_id" in item]
    answered = [(item["type"].removesuffix("_output"), item["call_id"]) for item in items if "output" in item]
    if asked != answered or len(set(asked)) < len(asked):
        return f"calls {asked} are answered by {answered}"
    if any(item["type"] == "reasoning" and not item.get("encrypted_content") for item in items):
        return "reasoning is not stored"
    return "the last message must be the user's" if items[-1].get("role") == "assistant" else ""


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
        self._answer(step)

    def do_GET(self):
        self.server.requests.append(Received({}, dict(self.headers), self.path, 0, self.client_address[1]))
        self._answer(next(self.server.script, Fail(404)))

    def _answer(self, step):
        if isinstance(step, Fail):
            self._whole(step.status, {"error": {"message": step.message}}, step.headers)
        elif isinstance(step, dict):
            self._whole(200, step, {})
        else:
            self._stream(Say(step) if isinstance(step, str) else step)

    def _whole(self, status, body, headers):
        data = json.dumps(body).encode()
        self._head(status, {"content-type": "application/json", "content-length": len(data)} | headers)
        self.wfile.write(data)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, say):
        events = say.events or EVENTS[self.path.partition("?")[0].rpartition("/")[2]](say)
        if say.fault in ("close", "stall", "error", "pings"):
            events = events[
                : -1 if "sequence_number" in events[0] else -3
            ]  # every argument has arrived, but not the end of the reply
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
        parts = (self.body.get("tools"), self.body.get("system"), *self.body.get("messages", self.body.get("input")))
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
