"""`treadle trust`"""

import argparse
import json
from pathlib import Path

from treadle.app.settings.layers import project_layers, stored_layers
from treadle.app.settings.trust import runnable_files, set_trust, trusted_content
from treadle.cli.parser import Parser
from treadle.core.text import harmless
from treadle.host.sandbox.credentials import small_text


def build_parser() -> argparse.ArgumentParser:
    description = "Let the settings in this folder's .treadle and .claude apply, until they change."
    parser = Parser(prog="treadle trust", description=description)
    parser.add_argument("--revoke", action="store_true", help="stop trusting them")
    return parser


def main(arguments: list[str]) -> int:
    root = Path.cwd().resolve()
    if build_parser().parse_args(arguments).revoke:
        set_trust(root, None)
        print(harmless(f"{root} is no longer trusted."))
        return 0
    layers = project_layers(stored_layers(root))
    for layer in layers:
        print(harmless(f"{layer.source}:\n{json.dumps(layer.values, indent=2, ensure_ascii=False)}"))
    for path in (files := runnable_files(root)):
        print(harmless(f"{path}:\n{small_text(str(path))[:5_000].rstrip()}"))
    set_trust(root, trusted_content(root, [layer.values for layer in layers]))
    print(
        "Trusted, until any of this changes."
        if layers or files
        else "This project has no settings of its own to trust."
    )
    return 0
