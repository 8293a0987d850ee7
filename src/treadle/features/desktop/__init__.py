"""The Desktop tool's settings, which are all that a session loads of it until it is enabled."""

from msgspec import Struct


class DesktopSettings(Struct, rename="camel"):
    enabled: bool = False
    """Whether the model gets the tool."""
    display: str = ""
    """Such as `:9`. By default `$DISPLAY`."""
