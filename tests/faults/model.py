"""A model on loopback that follows a plan's scripts, from wherever a request shows that it has got to."""

import itertools
import json
import re
from collections import defaultdict

from support.server import EVENTS, Handler, Loopback, Received, Say, frames

from faults.plan import CUT, IN_A_STREAM, STALL

ANSWER = "All is done."


class Model(Loopback):
    """No two calls have the same id, even if a reply is sent again. So an id that runs twice is Treadle's doing."""

    def __init__(self):
        super().__init__(_Handler)

    def begin(self, trial):
        self.trial = trial
        self.requests = defaultdict(list)  # by conversation; those for a summary are under ""
        self.calls = {}  # by id
        self.never_whole = set()  # the ids in replies that broke off
        self._places = defaultdict(lambda: (0, []))  # by conversation: its step, and the ids that this last had
        self._ids = (f"call_{number}_" for number in itertools.count())

    def reply_to(self, request):
        """The conversation that it belongs to, and what to say."""
        named = re.search(r"You are <((main|rival|child)[^>]*)>", request.text) if request.body.get("tools") else None
        self.requests[name := named[1] if named else ""].append(request)
        if not named:
            return name, Say("Decisions: none. Open: the rest of the work.")
        script, (step, ids) = self.trial.plan.scripts[named[2]], self._places[name]
        step += any(one in request.text for one in ids)
        calls = {next(self._ids): call for call in (script[step] if step < len(script) else ())}
        self._places[name] = step, list(calls)
        self.calls |= calls
        made = [(one, call.tool, self._filled(call, one)) for one, call in calls.items()]
        return name, Say(f"Step {step}，继续。" if calls else ANSWER, made, thinking="Hm." * (step % 2))

    def _filled(self, call, call_id):
        if call.tool == "apply_patch":
            return call.input["input"]
        text = json.dumps(call.input).replace("{id}", call_id)
        if "{pause}" in text or call.tool.startswith("mcp__"):
            text = text.replace("{pause}", self.trial.bell.pause_for(call_id))
        return json.loads(text)


class _Handler(Handler):
    def do_POST(self):  # noqa: N802
        model, trial = self.server, self.server.trial
        raw = self.rfile.read(size := int(self.headers["content-length"]))
        if len(raw) < size or trial.key not in str(self.headers):  # its sender has been killed
            self.close_connection = True
            return
        with trial.lock:
            name, say = model.reply_to(Received(json.loads(raw), {}, self.path, size, 0))
        events = EVENTS[self.path.partition("?")[0].rpartition("/")[2]](say)
        data = frames(events, ensure_ascii=False)
        data = re.sub(rb'"(input_tokens|prompt_tokens)": \d+', rb'"\1": %d' % (size // 4 + 1000), data)
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        self.wfile.write(b"%x\r\n" % len(data))
        sent = 0
        for fault in sorted(trial.due(IN_A_STREAM) if name != "rival" else (), key=lambda fault: fault.share):
            sent += self.wfile.write(data[sent : int(len(data) * fault.share)])
            trial.strike(fault)
            if fault.harm in (CUT, STALL):
                if sent < len(frames(events[:-3], ensure_ascii=False)):  # before any wire says that it has ended
                    model.never_whole.update(call[0] for call in say.calls)
                self.close_connection = True
                if fault.harm == STALL:
                    self.rfile.read(1)  # until Treadle hangs up
                return
        self.wfile.write(data[sent:] + b"\r\n0\r\n\r\n")

    def setup(self):
        self.disable_nagle_algorithm = True
        super().setup()
