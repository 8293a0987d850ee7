"""The parser of every subcommand."""

import argparse

TYPE_CHECKING = False  # importing typing would slow --help
if TYPE_CHECKING:
    from typing import Any


class Parser(argparse.ArgumentParser):
    """Takes no abbreviation of a flag. Scripts would come to rely on one, and then a new flag would break them."""

    def __init__(self, **options: "Any") -> None:
        super().__init__(allow_abbrev=False, **options)


def add_settings_flags(parser: argparse.ArgumentParser) -> None:
    """For a command that reads the settings, and runs no agent."""
    parser.add_argument("--settings", metavar="FILE|JSON", help="settings on top of the stored ones")
    parser.add_argument("--trust", action="store_true", help="apply this project's own settings")
