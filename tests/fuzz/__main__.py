"""Runs one target under atheris. It goes on after a fault, and keeps the shortest input for each."""

import io
import json
import os
import random
import re
import signal
import sys
import time
import traceback
from contextlib import redirect_stderr
from pathlib import Path

import atheris

from fuzz import NAMES, as_bytes, target

MOST_CPU_SECONDS = 2  # for one input
STRETCHED = 8_000  # bytes
JSON_VALUE = rb'(?<=[:\[,]) ?(?:"(?:[^"\\]|\\.)*"|[-\w.]+|\{[^{}]*\}|\[[^\[\]]*\])(?=[,\]}])'
ODD_VALUES = [None, True, -1, 0, 1.5, 1e999, float("nan"), 10**30, "", "x", "\ud800", [], [1], [[]], {}, {"a": 1}]
ODD_JSON = [json.dumps(value).encode() for value in ODD_VALUES] + [b"[" * 1200 + b"]" * 1200, b"[" * 600 + b"]" * 600]


class TooSlow(BaseException):
    """No parser's `except` may catch it."""


class Campaign:
    def __init__(self, name, module, seconds):
        self.name, self.module, self.seconds = name, module, seconds
        self.folder = Path(".fuzz", name)
        self.runs, self.finds = 0, {}
        self.started, self.stretching = time.process_time(), 0.0  # CPU seconds

    def run(self):
        corpus, words = self.folder / "corpus", self.folder / "words"
        corpus.mkdir(parents=True, exist_ok=True)
        for stale in self.folder.glob("find-*"):
            stale.rename(corpus / stale.name)
        for number, seed in enumerate([*self.module.SEEDS, *self.module.FINDS]):
            (corpus / f"seed-{number}").write_bytes(as_bytes(seed))
        escaped = ("".join(f"\\x{byte:02x}" for byte in as_bytes(word)) for word in self.module.WORDS)
        words.write_text("".join(f'"{word}"\n' for word in escaped))
        signal.signal(signal.SIGVTALRM, self._give_up)
        flags = [f"-dict={words}", "-max_len=4096", "-verbosity=0", f"-artifact_prefix={self.folder}/"]
        atheris.Setup([self.name, *flags, str(corpus)], self._try, custom_mutator=mutated)
        atheris.Fuzz()

    def _try(self, data):
        self._check(data)
        if data and self.stretching < ((began := time.process_time()) - self.started) / 4:
            self._stretch(data)
            self.stretching += time.process_time() - began
        if time.process_time() - self.started > self.seconds:
            print(f"{self.name}: {self.runs:,} runs, {len(self.finds)} finds", flush=True)
            os._exit(bool(self.finds))  # libFuzzer has no other way out but the clock on the wall

    def _stretch(self, data):
        """Repeats a short piece of it. Four times as much should take about four times as long."""
        start = random.randrange(len(data))
        piece = data[start : start + random.choice((1, 1, 2, 3, 5, 8, 20))]
        less, more = (data[:start] + piece * (size // len(piece)) + data[start:] for size in (STRETCHED, 4 * STRETCHED))
        began = time.process_time()
        self._check(less)
        if (taken := time.process_time() - began) < MOST_CPU_SECONDS:
            self._check(more, max(10 * taken, 0.5))

    def _check(self, data, seconds=MOST_CPU_SECONDS):
        self.runs += 1
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            self.module.check(data)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except (Exception, TooSlow) as fault:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            self._keep(data, fault)

    def _keep(self, data, fault):
        frames = traceback.extract_tb(fault.__traceback__)
        last = [frame for frame in frames if re.search("/(treadle|tests/fuzz)/(?!__main__)", frame.filename)][-1]
        path = self.folder / f"find-{type(fault).__name__}-{Path(last.filename).stem}-{last.lineno}"
        if path not in self.finds:
            print(f"{path}: {ascii(fault)[:200]}\n    {last.line}", flush=True)
        if path not in self.finds or len(data) < self.finds[path]:
            self.finds[path] = path.write_bytes(data)

    def _give_up(self, *_):
        raise TooSlow


def mutated(data, most, seed):
    """A change of a few bytes seldom leaves JSON valid, so whole values and lines change too."""
    chance, lines = random.Random(seed), data.splitlines(keepends=True)
    if seed % 3 == 0 and (values := list(re.finditer(JSON_VALUE, data[:most]))):
        value = chance.choice(values)
        other = chance.choice(ODD_JSON) if chance.random() < 0.7 else chance.choice(values)[0]
        return (data[: value.start()] + other + data[value.end() :])[:most]
    if seed % 10 == 1 and lines:
        lines[chance.randrange(len(lines))] = chance.choice(lines) * chance.randrange(3)
        return b"".join(lines)[:most]
    return atheris.Mutate(data, most)


if __name__ == "__main__":
    name, seconds = sys.argv[1:]
    if name not in NAMES:
        sys.exit(f"There is no target {name}. Choose from {', '.join(NAMES)}.")
    with redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["treadle"]):  # it lists each module
        module = target(name)
        for seed in module.SEEDS:  # for the modules that are imported when they are needed
            module.check(as_bytes(seed))
    Campaign(name, module, int(seconds)).run()
