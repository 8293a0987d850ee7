"""What must hold after any faults. Each check yields its problems, and none uses Treadle's code."""

import json
import stat
from collections import Counter
from contextlib import suppress
from itertools import pairwise

from support.server import complaint


def snapshot(project):
    found = {}
    for path in project.rglob("*"):
        found[str(path.relative_to(project))] = (stat.filemode(path.stat().st_mode), _content(path))
    return found


def differences(before, after):
    for path in sorted(before.keys() | after.keys()):
        if before.get(path) != after.get(path):
            yield f"{path} is {'left over' if path not in before else 'changed' if path in after else 'missing'}"


def wholeness(plan, project):
    for path, wholes in plan.wholes.items():
        if _content(project / path) not in wholes:
            yield f"{path} is neither old nor new"


def litter(plan, project):
    for path, (_, content) in snapshot(project).items():
        if content is not None and path not in plan.wholes and not (path.startswith("work/") and "/." not in path):
            yield path


def read_logs(home):
    """The events of each log, by the name of its file."""
    logs = {}
    for path in (home / "sessions").rglob("*.jsonl"):
        events = logs[path.stem] = []
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # a torn line
                events.append(json.loads(line)["event"])
    return logs


def requests(conversations, logs):
    breaks = []
    for name, received in conversations.items():
        for number, request in enumerate(received, 1):
            if problem := complaint(request.body) or _out_of_order(request.body):
                yield f"request {number} of {name or 'the summaries'}: {problem}"
        for number, (one, following) in enumerate(pairwise(one.prefix for one in received if name), 2):
            if following[: len(one)] != one:
                breaks.append(f"request {number} of {name} does not start with the one before")
    if len(breaks) > len(_events(logs, "Compacted")):
        yield from breaks


def calls(model, tally, logs, main):
    """A call runs once at most, and the model is told the truth about it."""
    results = {event["call_id"]: event for event in _events(logs, "ToolFinished")}
    for call_id, count in Counter(event["call_id"] for event in _events(logs, "ToolFinished")).items():
        if count > 1:
            yield f"{call_id} has {count} results"
    replies = json.dumps(_events({main: logs.get(main, [])}, "Replied"))
    decided = {event["call"]["id"] for event in _events(logs, "ToolDecided")}
    for call_id, call in model.calls.items():
        result = results.get(call_id, {})
        is_tallied = "{pause}" in str(call.input) or call.tool.startswith("mcp__")
        if tally[call_id] > 1:
            yield f"{call_id} ran {tally[call_id]} times"
        if tally[call_id] and (call_id not in decided or result.get("text", "").startswith("Not run")):
            yield f"{call_id} ran, but the log says that it did not"
        if is_tallied and result and not result.get("is_error") and not tally[call_id]:
            yield f"{call_id} never ran, but is said to have"
        if call_id in model.never_whole and call_id in decided:
            yield f"{call_id} ran, though its reply broke off"
        if call_id in replies and not result:
            yield f"{call_id} has no result"


def outcomes(made, logs, project):
    """What a call is said to have written is there."""
    for result in _events(logs, "ToolFinished"):
        if not result.get("is_error") and result["call_id"] in made:
            for path, content in made[result["call_id"]].leaves.items():
                if _content(project / path) != content:
                    yield f"{path} is not as {result['call_id']} left it"


def features(logs):
    """What the session has really done, so that a script that has stopped working is seen."""
    found = {event["tool"] for event in _events(logs, "ToolFinished") if not event.get("is_error")}
    found |= {"sandbox" for event in _events(logs, "ToolDecided") if event.get("sandboxed")}
    return found | {"compaction" for _ in _events(logs, "Compacted")}


def _events(logs, kind):
    return [event for events in logs.values() for event in events if event["type"] == kind]


def _content(path):
    return path.read_text(errors="replace") if path.is_file() else None


def _out_of_order(body):
    items = body.get("messages") or body["input"]
    roles = [item.get("role") for item in items if item.get("role") not in ("system", "developer")]
    if roles[0] != "user":
        return "the first message is not the user's"
    if "messages" in body and ("assistant", "assistant") in pairwise(roles):
        return "two replies follow each other"
    return "empty content" if any(item.get("output") in ("", []) or item.get("content") == [] for item in items) else ""
