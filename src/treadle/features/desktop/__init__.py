"""The Desktop tool's settings, which are all that a session loads of it until it is enabled."""

from msgspec import Struct


class DesktopSettings(Struct, rename="camel"):
    enabled: bool = False
    display: str = ""  # such as ":1"; by default, $DISPLAY
