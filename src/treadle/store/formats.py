"""Every stored format has a version. docs/compatibility.md lists them."""

from treadle.core.errors import TreadleError


class NewerFormatError(TreadleError):
    """The file is sound, so it must be left as it is."""


def refuse_newer(place: object, found: object, known: int) -> None:
    """`found` is whatever the file has in the place of its version."""
    if isinstance(found, int) and found > known:
        raise NewerFormatError(f"{place} is in format {found}, which needs a newer Treadle.")
