"""The parser of every subcommand."""

import argparse

TYPE_CHECKING = False  # importing typing would slow --help
if TYPE_CHECKING:
    from typing import Any


class Parser(argparse.ArgumentParser):
    """Takes no abbreviation of a flag. Scripts would come to rely on one, and then a new flag would break them."""

    def __init__(self, **options: "Any") -> None:
        super().__init__(allow_abbrev=False, **options)
