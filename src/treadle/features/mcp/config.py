"""One entry of `mcpServers`, in Claude Code's format."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from treadle.core.errors import TreadleError
from treadle.core.secrets import REDACTED, is_secret_name, secrets_in

_VARIABLE = r"\$\{(\w+)(?::-([^}]*))?\}"
_LONGEST_WAIT = 1e9  # milliseconds


class IdentityProvider(Struct, frozen=True, rename="camel"):
    token_endpoint: str
    client_id: str
    id_token: str


class OAuth(Struct, frozen=True, rename="camel"):
    client_id: str = ""
    client_secret: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    scopes: str = ""
    auth_server_metadata_url: str = ""
    client_metadata_url: str = ""
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    private_key: str = ""
    algorithm: str = "RS256"
    identity_provider: IdentityProvider | None = None


class Config(Struct, frozen=True, rename="camel"):
    type: Literal["stdio", "http", "streamable-http", "sse", "sdk"] = "stdio"
    command: str = ""
    args: tuple[str | int | float, ...] = ()
    env: dict[str, str | int | float | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    headers_helper: str = ""
    oauth: OAuth = OAuth()
    timeout: Annotated[float, Meta(gt=0, le=_LONGEST_WAIT)] | None = None  # of a call, in milliseconds
    always_load: bool = False

    @property
    def variables(self) -> dict[str, str]:
        return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in self.env.items()}

    @property
    def target(self) -> str:
        """The address or the command, for a screen. Even a password too short to redact everywhere is masked."""

        def masked(match: re.Match[str]) -> str:
            name = match["name"].replace("-", "_")
            return match["start"] + REDACTED if is_secret_name(f"_{name}") else match[0]

        if self.url:  # some services put the key in the path
            text = re.sub(r"(?<=/)(?=[\w-]*\d)[\w=-]{24,}(?=[/?]|$)", REDACTED, self.url)
        else:
            text = " ".join([self.command, *map(str, self.args)])
        text = re.sub(r"(://[^/\s:]*:)[^/\s]+@", rf"\1{REDACTED}@", text)
        text = re.sub(r"(?i)\b((?:Bearer|Basic) )\S+", rf"\1{REDACTED}", text)
        text = re.sub(r"(?P<start>(?<![\w-])(?P<name>[\w-]+)=)[^&\s]+", masked, text)
        return re.sub(r"(?P<start>(?<!\S)--(?P<name>[\w-]+) )[^-\s]\S*", masked, text)

    def secrets(self) -> list[str]:
        line = " ".join([self.url, *map(str, self.args)])
        named = {
            name.strip("-").replace("-", "_"): value
            for name, value in re.findall(r"(?<![\w-])([\w-]+)[= ](?=([^&\s]+))", line)
        }
        addresses = {f"address {place}": word for place, word in enumerate(line.split())}
        found = secrets_in(self.variables | named | addresses | {"_KEY": named.get("key", "")})
        provider = self.oauth.identity_provider
        return [*found, *secrets_among(self.headers), self.oauth.client_secret, provider.id_token if provider else ""]


def secrets_among(headers: Mapping[str, str]) -> list[str]:
    """The values of headers that look secret, without a scheme such as Bearer."""
    telling = (value for name, value in headers.items() if re.search("(?i)auth|key|token|secret|cookie", name))
    return [value.strip().rpartition(" ")[2] for value in telling]


def parse(entry: Any, env: Mapping[str, str]) -> Config:
    try:
        config = msgspec.convert(_expanded(entry, env), Config)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).removesuffix("`").partition(" - at `$.")
        advice = " Choose from stdio, http and sse." if place == "type" else ""
        raise TreadleError(f"`{place or 'the entry'}` is wrong: {fault}.{advice}") from None
    if config.type == "stdio" and not config.command:
        raise TreadleError('A url needs "type": "http" or "sse".' if config.url else "It has no command.")
    if config.type not in ("stdio", "sdk") and not re.match(r"(?i)https?://[^/\s]", config.url):
        raise TreadleError("Its url must start with http:// or https://.")
    return config


def unset_variables(entry: Any, env: Mapping[str, str]) -> list[str]:
    found = re.finditer(_VARIABLE, str(entry))
    return list(dict.fromkeys(match[1] for match in found if match[1] not in env and match[2] is None))


def seconds_in(env: Mapping[str, str], variable: str, usual: float) -> float:
    """Claude Code's variables count milliseconds."""
    text = env.get(variable, "").strip()
    return min(int(text), _LONGEST_WAIT) / 1000 if re.fullmatch(r"[1-9][0-9]{0,18}", text) else usual


def _expanded(value: Any, env: Mapping[str, str]) -> Any:
    def meaning(match: re.Match[str]) -> str:
        return env.get(match[1], match[0]) if match[2] is None else env.get(match[1]) or match[2]

    if isinstance(value, dict):
        return {key: _expanded(item, env) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_expanded(item, env) for item in value]
    return re.sub(_VARIABLE, meaning, value) if isinstance(value, str) and "${" in value else value
