"""Reads which tests failed, and why, from what a runner has printed.

In each reader, `why` is the list that takes the next lines. Starting a new one ends a failure's explanation.
"""

import json
import re
from collections import Counter, deque
from collections.abc import Container, Iterable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from treadle.core.text import without_escapes

Failures = dict[str, list[str]]  # by name, the lines that say why

_LONGEST_LINE = 1_000
_STOPPED_EARLY = (
    r"!+ .*(?:stopping after \d+ failure|Interrupted: )"
    r"|panic: |FAIL\t\S+ \[\w+ failed\]"
    r"|error: could not compile "
    r"|Test Suites: .*\d of \d+ total"
    r"|ERROR gw\d+ - "
)
_RAN_NONE = (
    r"(?m)^(?:Ran 0 tests|running 0 tests|[#ℹ] tests 0|No tests found|No test files found|No tests were found)"
    r"|\[no test(?: files|s to run)\]"
)
_RAN_SOME = r"(?m)^(?:(?:Ran|running|[#ℹ] tests) [1-9]|ok  \t(?!.*no tests to run))|[1-9]0* pass(?:ed|ing)"


class Report(NamedTuple):
    failures: Failures
    stopped_early: bool = False  # so that some tests never ran


def read_report(output: str) -> Report:
    """One command may start several runners, so each reader has a look."""
    lines = [_unwrapped(line)[:_LONGEST_LINE].rstrip() for line in re.split(r"\r\n?|\n", without_escapes(output))]
    readers = (_pytest, _unittest, _jest, _vitest, _tap, _node, _go, _cargo)
    return Report({name: why for read in readers for name, why in read(lines).items()}, _stopped_early(lines))


def ran_no_test(output: str) -> bool:
    return bool(re.search(_RAN_NONE, output)) and not re.search(_RAN_SOME, output)


def numbered(found: Iterable[tuple[str, list[str]]]) -> Failures:
    """Tests can share a name, and an old failure of one must not hide a new one of another."""
    failures: Failures = {}
    seen: Counter[str] = Counter()
    for name, why in found:
        seen[name] += 1
        failures[name if seen[name] == 1 else f"{name} ({seen[name]})"] = why
    return failures


def _stopped_early(lines: list[str]) -> bool:
    def has(pattern: str) -> bool:
        return any(map(re.compile(pattern).match, lines))

    cargo_gave_up = has("error: test failed, to rerun") and not has(r"error: \d+ targets? failed")
    tallies = (re.fullmatch(r" +Tests  (\d+ \w+(?: \| \d+ \w+)*) \((\d+)\)", line) for line in lines)
    vitest_bailed = any(sum(map(int, re.findall(r"\d+", one[1]))) < int(one[2]) for one in tallies if one)
    return cargo_gave_up or vitest_bailed or has(_STOPPED_EARLY)


def _unwrapped(line: str) -> str:
    """`go test -json` wraps each line of the usual output."""
    if line.startswith(('{"Time"', '{"ImportPath"')):
        with suppress(ValueError, RecursionError):
            return str(json.loads(line).get("Output", ""))
    return line


def _pytest(lines: list[str]) -> Failures:
    """The summary has the full names, but `-r` can leave the failures or the errors out of it."""
    titled: dict[str, list[tuple[str, list[str]]]] = {"FAILURES": [], "ERRORS": []}
    sections: dict[str, deque[list[str]]] = {}  # by title, which tests in different files can share
    listed: Failures = {}
    part, why = "", list[str]()
    for line in lines:
        if heading := re.fullmatch(r"=+ (\S.*?) =+", line):
            part, why = heading[1], []
        elif part == "short test summary info":
            if entry := re.fullmatch(r"(FAILED|ERROR|SUBFAIL(?:ED)?)([\[(].*?[\])](?= \S+::))? (.+)", line):
                node, message = _node_and_message(entry[3], sections)
                subtest = f" {entry[2]}" if entry[2] else ""
                told = sections.get(_title_of(node) + subtest)
                listed[node + subtest] = (told and told.popleft()) or [message]
                titled["ERRORS" if entry[1] == "ERROR" else "FAILURES"].clear()
        elif part in titled:
            if name := re.fullmatch(r"_+ (?:ERROR (?:collecting|at \w+ of) )?([^_ ].*?|_\w.*?) _+", line):
                titled[part].append((name[1], why := []))
                sections.setdefault(name[1], deque()).append(why)
            elif line.startswith("---"):  # what the test printed
                why = []
            elif re.match(r"[>E] |\S+:\d+: (?!in )", line):
                why.append(line)
    return listed | numbered(titled["FAILURES"] + titled["ERRORS"])


def _node_and_message(entry: str, titles: Container[str]) -> tuple[str, str]:
    """A dash parts them, but a parameter may hold one too."""
    ends = [*(dash.start() for dash in re.finditer(" - ", entry)), len(entry)]
    whole = [entry[:end] for end in ends if "[" not in entry[:end] or entry[:end].endswith("]")] or [entry]
    node = next((one for one in whole if _title_of(one) in titles), whole[0])
    return node, entry[len(node) :].removeprefix(" - ")


def _title_of(node: str) -> str:
    path, bracket, parameters = node.partition("[")
    return (".".join(path.split("::")[1:]) or path) + bracket + parameters


def _unittest(lines: list[str]) -> Failures:
    failures: Failures = {}
    why: list[str] = []
    for previous, line in pairwise(["", *lines]):
        if previous == "=" * 70 and (name := re.fullmatch(r"(?:FAIL|ERROR): (\S+ \(.*)", line)):
            why = failures[name[1]] = []
        elif re.match(r"={70}|Ran \d+ test", line):
            why = []
        elif not re.fullmatch(r"Traceback .*|[-~^ ]*", line):
            why.append(line)
    return {name: why[-6:] for name, why in failures.items()}


def _jest(lines: list[str]) -> Failures:
    found: list[tuple[str, list[str]]] = []
    file, why, earlier_runs = "", list[str](), 0
    for line in lines:
        if suite := re.fullmatch(r" ?(PASS|FAIL) +(?:\./)?(.+?)(?: \(\d[^()]*\))?", line):
            file, why = (suite[2] if suite[1] == "FAIL" else ""), []
        elif file and (name := re.fullmatch(r"  ● (.+)", line)):
            why = []
            if name[1] != "Console":
                found.append((file if name[1] == "Test suite failed to run" else f"{file} › {name[1]}", why))
        elif line.startswith("Summary of all"):  # which says it all again
            file, why, found = "", [], found[:earlier_runs]
        elif line.startswith("Test Suites:"):
            file, why, earlier_runs = "", [], len(found)
        elif not re.match(r" +\d* \|", line):  # the code around the line that failed
            why.append(line)
    return numbered(found)


def _vitest(lines: list[str]) -> Failures:
    found: list[tuple[str, list[str]]] = []
    part, why = "", list[str]()
    for previous, line in pairwise(["", *lines]):
        if line.startswith("⎯"):
            part, why = line.strip("⎯ ") if " " in line else part, []
            if part.startswith(("Unhandled Rejection", "Uncaught Exception")):
                found.append((part, why))
        elif part.startswith("Failed ") and (name := re.fullmatch(r" FAIL +(.+?)(?: \[ [^\[]+ \])?", line)):
            why = why if previous.startswith(" FAIL ") else []  # tests share an error
            found.append((name[1], why))
        elif not re.match(r" +\d*\|", line):
            why.append(line)
    return numbered(found)


def _tap(lines: list[str]) -> Failures:
    """As `node --test` prints it to a pipe before Node 23."""
    found: list[tuple[str, list[str]]] = []
    why: list[str] = []
    comments: list[str] = []  # all that tells why a file did not load
    for line in map(str.strip, lines):
        if result := re.fullmatch(r"(not )?ok \d+ (?:- )?(.+?)(?: in \d+ms)?( # .*)?", line):
            why, comments = comments, []
            if result[1] and not re.match("(?i) # (todo|skip)", result[3] or ""):
                found.append((result[2].replace("\\#", "#"), why))
        elif line.startswith("# "):
            if not re.match(r"# (Subtest:|Node\.js| *at )", line):
                comments.append(line[2:])
        elif re.match(r"\.\.\.$|stack:|1\.\.\d", line):
            why = []
        elif not re.match(r"---$|duration_ms:|type:|code:|failureType: 'testCode", line):
            why.append(line)
    return numbered((name, why) for name, why in found if "failureType: 'subtestsFailed'" not in why)


def _node(lines: list[str]) -> Failures:
    """The list at the end of `node --test`'s own format."""
    found: list[tuple[str, list[str]]] = []
    why: list[str] = []
    for previous, line in pairwise(["", *lines]):
        if file := re.fullmatch(r"test at (.+):\d+:\d+", previous):
            why = []
            name = re.fullmatch(r"✖ (.+?)(?: \([\d.]+ms\))?( # TODO.*)?", line)
            if name and not name[2]:
                found.append((f"{file[1]} › {name[1]}", why))
        elif line.startswith("  ") and not re.search(r"node:|\(<anonymous>\)|^  'test failed'$", line):
            why.append(line)
    return numbered(found)


def _go(lines: list[str]) -> Failures:
    """A package is named only after its tests. A test whose subtest fails counts if it has said something itself."""
    failures: Failures = {}
    failed: list[str] = []
    said: Failures = {}
    why: list[str] = []
    by_indent: dict[int, list[str]] = {}  # without -v, only that tells a test's lines from its subtest's
    for line in lines:
        if mark := re.match(r"( *)(?:--- (\w+):|=== [A-Z]+|#) +(\S+)", line):
            why = by_indent[len(mark[1]) + 4] = said.setdefault(mark[3], [])
            if mark[2] == "FAIL":
                failed.append(mark[3])
        elif package := re.match(r"(FAIL|ok  )\t(\S+)( \[\w+ failed\])?", line):
            if package[3]:
                failures[package[2] + package[3]] = said.get(package[2], [])
                continue
            parents = {name.rpartition("/")[0] for name in failed}
            failures |= {
                f"{package[2]} {name}": said[name] for name in failed if any(said[name]) or name not in parents
            }
            if package[1] == "FAIL" and not failed:
                failures[package[2]] = why
            said = {name: told for name, told in said.items() if "." in name}
            failed, why, by_indent = [], [], {}
        elif line != "FAIL":
            if message := re.match(r"( +)\S+\.go:\d+:", line):
                why = by_indent.get(len(message[1]), why)
            why.append(line)
    return failures


def _cargo(lines: list[str]) -> Failures:
    """A target is named only after its tests."""
    failures: Failures = {}
    said: Failures = {}
    failed: list[str] = []
    errors: list[str] = []
    why, is_listing = list[str](), False
    for line in lines:
        if is_listing and line.startswith("    "):
            failed.append(line.strip())
            continue
        is_listing = line == "failures:"
        if name := re.fullmatch(r"---- (.+) stdout ----", line):
            why = said[name[1]] = []
        elif target := re.fullmatch(r"error: \w+ failed, to rerun pass [`'](.+)[`']", line):
            for test in failed:  # a doc test's name has its line, which any edit above it moves
                failures[re.sub(r" \(line \d+\)", "", test) + f" ({target[1]})"] = said.get(test, [])
            if not failed:
                failures[f"cargo test {target[1]}"] = []
            said, failed, why = {}, [], []
        elif crate := re.match(r"error: could not compile `([^`]+)`", line):
            failures.setdefault(f"{crate[1]} [build failed]", errors)
        elif re.match(r"error(\[\w+\])?: ", line):
            why = errors
            why.append(line)
        elif is_listing or line.startswith(("stack backtrace:", "note: run with", "warning")):
            why = []
        else:
            why.append(line)
    return failures
