"""A server's address, and what it takes to be let in."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.providers.vendors import Service

if TYPE_CHECKING:
    from treadle.providers.key_command import KeyCommand


class Endpoint(Struct, frozen=True):
    base_url: str
    key: str
    key_variable: str = ""  # or whatever else the key is from
    headers: Mapping[str, str] = field(default_factory=dict)
    network: Mapping[str, str] = field(default_factory=dict)  # variables for the proxy and certificates
    key_command: "KeyCommand | None" = None
    is_bearer: bool = False  # whether, on Messages too, the key is a bearer token
    advice: str = ""  # for a key that is refused

    @classmethod
    def of(cls, service: Service, env: Mapping[str, str]) -> "Endpoint":
        variable = service.key_variable_in(env)
        return cls(service.address_in(env) or service.base_url, env.get(variable, "").strip(), variable)

    @property
    def bearer_header(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.key}"} if self.key else {}

    def url(self, path: str) -> str:
        """A path that starts with /../ lies beside the version, such as /v1, if the address ends in one."""
        base, mark, query = self.base_url.partition("?")
        base = base.rstrip("/")
        if path.startswith("/../"):
            base = base.removesuffix("/v1").removesuffix("/beta")
            path = path.removeprefix("/..")
        if path.startswith("/v1/"):
            base = base.removesuffix("/v1")
        return base + path + mark + query

    async def with_key(self) -> "Endpoint":
        return replace(self, key=await self.key_command.key()) if self.key_command else self

    def __repr__(self) -> str:
        return f"Endpoint({self.base_url!r})"  # without the key
