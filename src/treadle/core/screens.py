"""What passes between the Desktop tool and a display."""

from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from PIL.Image import Image

Point = tuple[int, int]
Button = Literal["left", "middle", "right", "wheel up", "wheel down", "wheel left", "wheel right"]


class Screen(Protocol):
    """Points are in its own pixels. However a call ends, it leaves no key or button down."""

    async def size(self) -> Point: ...

    async def picture(self) -> "Image": ...

    async def pointer(self) -> Point: ...

    async def move(self, point: Point) -> None: ...

    async def click(self, button: Button, times: int, holding: str) -> None:
        """`holding` are keys, as in `ctrl+shift`."""

    async def drag(self, end: Point, holding: str) -> None: ...

    async def type(self, text: str) -> None: ...

    async def press(self, keys: str) -> None:
        """Chords with spaces between them, as in `ctrl+a Delete`."""

    async def close(self) -> None: ...
