"""A screenshot's pixels and the screen's."""

from typing import NamedTuple

from treadle.core.errors import ToolError
from treadle.core.screens import Point

# A provider scales a larger picture down without a word, and the model's coordinates would then miss.
LONG_SIDE, SHORT_SIDE = 1_366, 768


class Scale(NamedTuple):
    real: Point
    shown: Point

    @classmethod
    def fitting(cls, real: Point) -> "Scale":
        factor = min(1, LONG_SIDE / max(real), SHORT_SIDE / min(real))
        return cls(real, (max(round(real[0] * factor), 1), max(round(real[1] * factor), 1)))

    def on_screen(self, point: Point) -> Point:
        (x, y), (width, height) = point, self.shown
        if not (0 <= x < width and 0 <= y < height):
            raise ToolError(f"({x}, {y}) is outside the screenshot, which is {width}x{height}.")
        return _carried(point, self.shown, self.real)

    def in_screenshot(self, point: Point) -> Point:
        return _carried(point, self.real, self.shown)


def _carried(point: Point, source: Point, target: Point) -> Point:
    """The pixel of the target that lies under the middle of this one."""
    x, y = (int((at + 0.5) * after / before) for at, before, after in zip(point, source, target, strict=True))
    return x, y
