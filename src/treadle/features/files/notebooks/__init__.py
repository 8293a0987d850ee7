"""Jupyter notebooks, by the cell: `showing.py` reads them, and `editing.py` changes them."""

from pathlib import Path


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"
