"""Python extensions that installed packages offer."""

from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points

from treadle.core.errors import TreadleError, describe
from treadle.core.extension import Extension
from treadle.core.text import suggestion

GROUP = "treadle.extensions"


def offered() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=GROUP)}


def load_extensions(names: Sequence[str]) -> list[Extension]:
    """An extension that cannot be loaded stops the run, since it may be a guard."""
    points, extensions = offered(), []
    for name in dict.fromkeys(names):
        if name not in points:
            advice = suggestion(name, points) or " Install its package where Treadle is installed."
            raise TreadleError(f"The setting extensions names {name}, which no package offers in {GROUP}.{advice}")
        point = points[name]
        try:
            extension = point.load()()
        except Exception as error:
            raise TreadleError(f"The extension {name} ({point.value}) failed to load. {describe(error)}") from None
        if not isinstance(extension, Extension):
            raise TreadleError(f"The extension {name} ({point.value}) does not make an Extension.")
        extensions.append(extension)
    return extensions
