"""Runs a check through the gate: on the project, or on a copy of it as it was before the task."""

import base64
import json
import marshal
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.effects import is_within
from treadle.core.errors import TreadleError, describe
from treadle.core.events import FileChange, ToolDecided
from treadle.core.messages import ToolCall
from treadle.core.text import one_line, some, without_escapes
from treadle.features.verify import copying
from treadle.features.verify.reports import Failures, read_report

Content = Callable[[str], bytes]  # of a file's version, from the checkpoints

_CLOCK_TICK_NS = 20_000_000
_COPYING_SECONDS = 120
_MOST_TAKEN_BACK = 500_000_000
_MOST_READ = 50_000_000  # all that the shell keeps of a command's output
_NOT_STARTED = (  # the command itself is wrong, or what it launches is missing
    r"(?m)^(?:.*python[\d.]*: No module named|npm \S+ Missing script|make: \*+ No rule to make target .test.\."
    r"|bash: .*(?:syntax error|unexpected EOF)|ERROR: file or directory not found|.*: error: unrecognized arguments).*"
)

TOO_LONG = f"It prints over {_MOST_READ // 10**6} MB, and no more is read."


class Outcome(Struct, frozen=True):
    """With a `fault`, it tells nothing about the files. Without one, no exit code means that its time ran out."""

    exit_code: int | None = None
    output: str = ""
    failures: Failures = field(default_factory=dict)
    stopped_early: bool = False
    is_cut: bool = False  # so that the end of the output is lost
    fault: str = ""
    call_id: str = ""
    sandboxed: bool = False

    @property
    def why_not_started(self) -> str:
        if self.failures or not self.exit_code:
            return ""
        if self.exit_code in (126, 127):
            return self.output.strip().rpartition("\n")[2] or f"Exit code {self.exit_code}"
        return found[0] if (found := re.search(_NOT_STARTED, self.output[-2_000:])) else ""


async def run_check(command: str, seconds: float, context: Context) -> Outcome:
    began = time.time_ns() - _CLOCK_TICK_NS
    outcome = await _call(command, command, seconds, context)
    if outcome.fault:
        return outcome
    reports = _reports_since(began, context) if outcome.exit_code != 0 else ()
    read: Outcome = await threads.call(_with_failures, outcome, reports)
    return read


async def run_before(
    command: str, seconds: float, changes: Sequence[FileChange], content: Content, context: Context, *, strict: bool
) -> Outcome:
    """The copy may have to build afresh, so it gets more time. If `strict`, none of that goes to the command."""
    root = str(context.host.root)
    changes = [change for change in changes if is_within(change.path, root) and context.may_read(change.path)]
    if lost := [os.path.relpath(change.path, root) for change in changes if change.before.startswith("unsaved:file")]:
        return Outcome(fault=f"No checkpoint holds {some(lost)}.")
    order, file = context.new_blob()
    try:
        with file:
            await threads.call(lambda: file.write(_order(root, changes, content, seconds if strict else None)))
        line = shlex.join([os.path.realpath(sys.executable), "-I", "-S", copying.__file__, str(order), command])
        outcome = await _call(line, f"{command} (on a copy, as before the task)", seconds + _COPYING_SECONDS, context)
    except (TreadleError, OSError) as error:
        return Outcome(fault=describe(error))
    finally:
        order.unlink(missing_ok=True)  # it holds files as they are, secrets and all
    if outcome.fault or outcome.exit_code is None:
        return outcome
    read: Outcome = await threads.call(_of_the_copy, outcome, root, changes)
    return read


async def _call(command: str, label: str, seconds: float, context: Context) -> Outcome:
    """The user chose the command, but not to run what the agent has written with all of their rights."""
    arguments = {"command": command, "timeout": seconds * 1000, "apart": True, "merged": True, "label": label}
    approved = await context.prepare_sandbox() != "missing"
    finished = await context.call(ToolCall("", "Bash", arguments | {"description": "The check"}), approved=approved)
    decisions = (event for event in reversed(context.past) if isinstance(event, ToolDecided))
    decided = next(one for one in decisions if one.call.id == finished.call_id)
    if not (finished.state and "stdout" in finished.state):
        return Outcome(fault=one_line(finished.text if decided.allowed else decided.reason, 300))
    with context.host.open(Path(finished.state["stdout"])) as file:
        printed = file.read() or finished.text.encode()  # which alone has the shell's word on a syntax error
    return Outcome(
        finished.state["exit_code"],
        printed.decode(errors="backslashreplace"),  # which keeps names in another encoding apart
        is_cut=len(printed) >= _MOST_READ,
        call_id=finished.call_id,
        sandboxed=decided.sandboxed,
    )


def _order(root: str, changes: Sequence[FileChange], content: Content, seconds: float | None) -> bytes:
    entries, size = [], 0
    for change in changes:
        if not change.before.startswith("unsaved"):  # a folder of dependencies stays as it is now
            old = content(change.before) if change.before.startswith(("file", "link")) else b""
            size += len(old)
            if size > _MOST_TAKEN_BACK:
                raise TreadleError(f"The task has changed over {_MOST_TAKEN_BACK // 10**6} MB.")
            is_installed = not change.before and change.after == "unsaved:dependencies"
            if not is_installed:
                entries.append((os.path.relpath(os.fsdecode(change.name), root), change.before, old))
    return marshal.dumps({"root": root, "changes": entries, "seconds": seconds})


def _of_the_copy(outcome: Outcome, root: str, changes: Sequence[FileChange]) -> Outcome:
    if outcome.is_cut:
        return Outcome(fault=TOO_LONG)
    output, _, rest = outcome.output.rpartition(copying.RESULT_START)
    try:
        result = json.loads(rest.partition(copying.RESULT_END)[0])
        if "fault" in result:
            return Outcome(fault=f"The project could not be copied. {result['fault']}")
        copy, exit_code = result["root"], result["exit_code"]
        reports = list(map(base64.b64decode, result["reports"]))
    except (ValueError, TypeError, KeyError):
        return Outcome(fault=f"The copy gave no result: {one_line(outcome.output[-300:], 200)}")
    if leak := _leak(without_escapes(output).replace(copy, ""), root, changes):
        return Outcome(fault=f"The copy used the changed {leak} through an absolute path.")
    reports = [report.replace(os.fsencode(copy), os.fsencode(root)) for report in reports]
    return _with_failures(replace(outcome, exit_code=exit_code, output=output.replace(copy, root)), reports)


def _leak(output: str, root: str, changes: Sequence[FileChange]) -> str:
    named = {word.partition(":")[0].strip("\"'(),") for part in output.split(root)[1:] for word in part.split()[:1]}
    names = (change.path.removeprefix(root) for change in changes if not change.is_of_folder)
    return next((name[1:] for name in names if name in named), "")


def _with_failures(outcome: Outcome, reports: Iterable[bytes]) -> Outcome:
    output = without_escapes(outcome.output)
    failures, stopped_early = read_report(output)
    if not failures:
        from treadle.features.verify.junit import read_junit

        failures = {name: why for report in reports for name, why in read_junit(report).items()}
    return replace(outcome, output=output, failures=failures, stopped_early=stopped_early)


def _reports_since(began: int, context: Context) -> Iterable[bytes]:
    for path, written in sorted(copying.xml_files(str(context.host.root)).items()):
        if written >= began and context.may_read(path):
            with suppress(OSError, TreadleError), context.host.open(Path(path)) as file:
                yield file.read()
