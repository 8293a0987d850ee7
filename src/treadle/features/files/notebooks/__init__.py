"""Jupyter notebooks, which are read and edited by the cell."""

from pathlib import Path


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"
