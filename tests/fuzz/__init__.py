"""Fuzz targets for the parsers that are Treadle's own. `scripts/fuzz` runs them.

Each module in `targets` has `check(data)`, which raises for a fault, the `SEEDS` to start from, the `WORDS` of its
grammar, and the `FINDS` that once failed. `test_fuzz.py` checks the seeds and the finds, and needs no atheris.
"""

import random
from importlib import import_module
from pathlib import Path

NAMES = sorted(path.stem for path in Path(__file__).with_name("targets").glob("[a-z]*.py"))
APART = "\x1e"  # between the parts of an input that has several


def target(name):
    return import_module(f"fuzz.targets.{name}")


def as_bytes(sample):
    return sample if isinstance(sample, bytes) else sample.encode()


def text_of(data):
    return data.decode(errors="replace")


def parts_of(data, count):
    return (text_of(data).split(APART, count - 1) + [""] * count)[:count]


def chunks_of(data):
    """Cut at places that depend only on the data, so that a find repeats."""
    chance = random.Random(data)
    cuts = sorted(chance.sample(range(len(data) + 1), min(len(data), chance.choice((1, 4, 40)))))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
