"""Guarded SQL. The app passes in the connections, so nothing here ever holds a credential.

Start at `tool.py`. A call goes to `reading.py`, `writing.py` or `migrating.py`; `lineage.py` decides what is masked.
"""

from typing import Annotated

from msgspec import Meta, Struct, field

_Pattern = Annotated[str, Meta(min_length=1)]


class DatabaseSettings(Struct, rename="camel"):
    url: str = ""
    """Its address. `${NAME}` is a variable."""
    writable: bool = False
    """Whether it is open for writes and migrations."""
    mask: list[_Pattern] = field(default_factory=list)
    """More columns to mask, such as `users.notes` or `*_salary`."""
    unmask: list[_Pattern] = field(default_factory=list)
    """Columns not to mask. `mask` wins."""
    max_rows: Annotated[int, Meta(gt=0, le=10_000)] = 100
    """Rows of one result."""
    timeout_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 30
    """For one call."""
    share_file: bool = False
    """Opens a SQLite file to commands and file tools, which then get around the masks."""
