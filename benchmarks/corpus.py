"""The code that the search benchmarks use: Django (BSD licence), as pip installs it."""

import subprocess
import sys
from pathlib import Path

PACKAGE = "django==5.2.20"


def installed(folder: Path) -> Path:
    """The folder, once it holds the package."""
    if not (folder / "django").is_dir():
        python = Path(sys.base_prefix, "bin", "python3")  # a venv made by uv has no pip
        flags = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile", "--target", str(folder)]
        subprocess.run([python, "-m", "pip", "install", *flags, PACKAGE], check=True)
    return folder.resolve()
