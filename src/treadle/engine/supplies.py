"""A session's tools, with those that come and go while it runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from treadle.core.extension import Supplier
from treadle.core.tool import Tool


class LiveTools(Mapping[str, Tool[Any]]):
    """Tools by name. One that a supplier expects can be looked up before it is listed."""

    def __init__(
        self,
        fixed: Mapping[str, Tool[Any]],
        suppliers: Sequence[Supplier],
        hides: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self._fixed, self._suppliers, self._hides = fixed, suppliers, hides

    def __getitem__(self, name: str) -> Tool[Any]:
        if name in self._fixed:
            return self._fixed[name]
        for supplier in self._suppliers:
            if (tool := supplier.tool_named(name)) and not self._hides(name):
                return tool
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        yield from self._fixed
        for supplier in self._suppliers:
            yield from (name for name in supplier.supplied_tools() if not (name in self._fixed or self._hides(name)))

    def __len__(self) -> int:
        return sum(1 for _ in self)
