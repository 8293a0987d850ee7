"""Turns a model's name into a model: finds its provider, address, key and profile."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, get_args

import msgspec
from msgspec.structs import replace

from treadle.core.errors import NoModelError, TreadleError
from treadle.core.messages import Json
from treadle.core.protocols import Publish
from treadle.core.secrets import secrets_in
from treadle.core.text import suggestion
from treadle.providers.endpoint import Endpoint
from treadle.providers.prices import listing_of
from treadle.providers.profiles import Profile, layers_for, profile_of
from treadle.providers.quirks import QUIRKS
from treadle.providers.settings import Effort, ModelSettings, ProviderSettings
from treadle.providers.streaming import ServedModel, StreamingModel
from treadle.providers.vendors import ALIASES, MAIN_PROVIDERS, PROVIDERS, Provider, WireName
from treadle.providers.wires.wire import Wire
from treadle.store.keys import StoredKey
from treadle.store.reported import reported_models

if TYPE_CHECKING:
    from treadle.core.gaps import Filler
    from treadle.providers.key_command import KeyCommand

LOCAL = "local"
_VARIABLE = r"\$\{(\w+)\}"
_NO_SETTINGS = ProviderSettings()
_ID_PREFIXES = {
    "openai": "gpt-",
    "deepseek": "deepseek-",
    "qwen": "qwen",
    "kimi": "kimi-",
    "glm": "glm-",
    "gemini": "gemini-",
}


class Catalogue:
    """The built-in providers and the user's. Nothing is contacted before a model's first request.

    `name` is a model's name in `split` and the methods that open one, and a provider's in all others.
    """

    def __init__(
        self,
        settings: ModelSettings,
        env: Mapping[str, str],
        stored_keys: Mapping[str, StoredKey] = {},
        hide: Callable[[list[str]], None] = lambda secrets: None,
    ) -> None:
        """`hide` is told of each key that a command prints."""
        self.settings, self.env = settings, env
        self._stored_keys, self._hide = stored_keys, hide
        self._key_commands: dict[str, KeyCommand] = {}

    @cached_property
    def providers(self) -> dict[str, Provider]:
        return PROVIDERS | {name: _provider(name, own) for name, own in self.settings.providers.items()}

    def default_name(self) -> str:
        """The default model of the first provider with a key. A key in a variable comes before any that is stored."""
        usual = [name for name, provider in self.providers.items() if provider.title and not provider.is_mainland]
        for name in sorted(usual, key=lambda name: not self.providers[name].key_variable_in(self.env)):
            if self.has_key(name):
                named = self.env.get("ANTHROPIC_MODEL", "").strip() if name == "anthropic" else ""
                model_id = ALIASES.get(named, named) or self.providers[name].default_model
                return f"{self.platform_for_key(name)}/{model_id}"
        return LOCAL

    def split(self, name: str) -> tuple[str, str]:
        """The provider, and the model's id."""
        name = name.strip().removesuffix("[1m]")  # Claude Code's way to ask for the window that is now standard
        name = self._without_alias(name)
        if name in ALIASES:
            return "anthropic", self.env.get(f"ANTHROPIC_DEFAULT_{name.upper()}_MODEL", "").strip() or ALIASES[name]
        provider, _, model_id = name.partition("/")
        if provider == LOCAL:
            return provider, model_id
        if provider in self.providers and (model_id := model_id or self.providers[provider].default_model):
            return provider, model_id
        if name.startswith("claude-"):
            return "anthropic", name
        if provider in self.providers:
            raise TreadleError(f"Name a model, as in {provider}/ID. `treadle models {provider}` lists them.")
        maker = next((one for one, start in _ID_PREFIXES.items() if name.lower().startswith(start)), "")
        hint = f" Did you mean {maker}/{name}?" if maker else suggestion(provider, [*ALIASES, *self.providers, LOCAL])
        known = ", ".join(dict.fromkeys([*MAIN_PROVIDERS, *self.settings.providers]))
        raise TreadleError(
            f"Cannot tell whose model {name!r} is.{hint} "
            f"Name it as PROVIDER/ID, with one of {known}; or use {', '.join(ALIASES)} or local."
        )

    def open(self, name: str, *, may_download: bool = False) -> ServedModel:
        provider, model_id = self.split(name)
        profile = self.profile(provider, model_id)
        if provider == LOCAL:
            from treadle.providers.local.model import LocalModel

            return LocalModel(model_id, profile, self.env, may_download=may_download)
        if not self.can_reach(provider):
            message = f"{name} needs a key: set {self.providers[provider].key_variables[0]}. --model local needs none."
            raise NoModelError(message, provider, name)
        wire = wire_class(self.providers[provider].wire)(model_id, shown_name(provider, model_id), profile)
        idle_seconds = self.settings.stream_idle_timeout_seconds
        return StreamingModel(wire, self.endpoint(provider), self.env, idle_seconds=idle_seconds)

    def open_filler(self, name: str, *, may_download: bool = False, publish: Publish = lambda _: None) -> "Filler":
        """`publish` hears of a local model's download and loading."""
        from treadle.providers.filling.filler import ModelFiller

        return ModelFiller(self.open(name, may_download=may_download), publish)

    def profile(self, name: str, model_id: str, reported: Mapping[str, Json] | None = None) -> Profile:
        """`reported` is what the provider says of its models. By default, what it last said to `treadle models`."""
        provider = Provider("", vendor=LOCAL) if name == LOCAL else self._provider_by_address(name)
        settings = self.settings
        names = [f"{provider.vendor}/{model_id}"]
        listing = listing_of(provider.vendor, model_id, mainland=provider.is_mainland)
        if reported is None:
            reported = {} if name == LOCAL else reported_models(name, self.address(name))
        by_precision = dict(sorted(settings.models.items(), key=lambda item: len(item[0].replace("*", ""))))
        layers = [  # a later one wins
            *layers_for(names, QUIRKS),
            {"window": listing.window} if listing.window else {},
            {"price": msgspec.to_builtins(listing.price)} if listing.price else {},
            reported.get(model_id, {}),
            {"defaults": {"effort": settings.effort_level}} if settings.effort_level in get_args(Effort) else {},
            {"request": msgspec.to_builtins(settings.request)},
            {"window": settings.context_window} if settings.context_window else {},
            *layers_for([*names, f"{name}/{model_id}", shown_name(name, model_id)], by_precision),
            {"request": {"effort": settings.effort}} if settings.effort else {},
        ]
        return profile_of(layers, provider.wire)

    def address(self, name: str) -> str:
        return self.other_address(name) or self.providers[name].base_url

    def other_address(self, name: str) -> str:
        """The address that the user has given in the place of the vendor's, if any."""
        return self._settings_of(name).base_url or self.providers[name].address_in(self.env)

    def has_key(self, name: str) -> bool:
        return any(self._key(name))

    def can_reach(self, name: str) -> bool:
        is_elsewhere = bool(self.other_address(name)) and not self._settings_of(name).key_variable
        return self.has_key(name) or is_elsewhere or not self.providers[name].needs_key

    def endpoint(self, name: str) -> Endpoint:
        key, source = self._key(name)
        twin = _other_platform(name)
        has_twin = twin in PROVIDERS and not self.other_address(name)
        return Endpoint(
            self.address(name),
            key,
            source,
            headers=dict(self._headers(name)),
            network=dict(_network_variables(self._settings_of(name))),
            key_command=self._key_command(name) if source and not key else None,
            is_bearer=name != "anthropic" or not key,  # as compatible servers and Claude Code's key helper have it
            advice=f"If it is from the vendor's other platform, use {twin}/ID." if has_twin else "",
        )

    def secrets(self) -> Iterator[str]:
        """Every key and password that the settings lead to, for redaction."""
        yield from (self.env.get(variable, "").strip() for variable in self.settings.key_variables)
        yield from (stored.key for stored in self._stored_keys.values())
        for name in ("anthropic", *self.settings.providers):
            own = self._settings_of(name)
            yield (own.api_key or "").strip()
            yield from secrets_in({"baseUrl": own.base_url or "", "proxy": own.proxy or ""})
            for header, text in self._header_texts(name).items():
                if re.search("auth|key|token|secret|cookie", header, re.IGNORECASE):
                    filled = re.sub(_VARIABLE, lambda found: self.env.get(found[1], ""), text)
                    yield filled.strip().rpartition(" ")[2]

    def _without_alias(self, name: str) -> str:
        """The model that the setting modelAliases puts in this name's place. A name with its provider is no alias."""
        aliases = {} if "/" in name else self.settings.model_aliases
        fitting = [one for one in aliases if fnmatchcase(ALIASES.get(name, name), one)]
        return aliases.get(name) or (aliases[max(fitting, key=len)] if fitting else name)

    def _settings_of(self, name: str) -> ProviderSettings:
        return self.settings.providers.get(name, _NO_SETTINGS)

    def _key(self, name: str) -> tuple[str, str]:
        """The key, and the setting or variable that it is from. A key that a command prints is still empty here."""
        provider, own = self.providers[name], self._settings_of(name)
        if key := (own.api_key or "").strip():
            return key, f"providers.{name}.apiKey"
        if own.key_command:
            return "", f"providers.{name}.keyCommand"
        if variable := provider.key_variable_in(self.env):
            return self.env[variable].strip(), variable
        if name == "anthropic" and self.settings.api_key_helper.strip():
            return "", "apiKeyHelper"
        for variable in provider.key_variables:
            if (stored := self._stored_keys.get(variable)) and stored.address == self.other_address(name):
                return stored.key, variable
        return "", ""

    def platform_for_key(self, name: str) -> str:
        """The provider's mainland platform, NAME-cn, if that is where its key is from. Otherwise the name itself."""
        mainland_name = f"{name}-cn"
        mainland = PROVIDERS.get(mainland_name)
        _, variable = self._key(name)
        is_mainland_variable = mainland and variable == mainland.key_variables[0] != PROVIDERS[name].key_variables[0]
        stored = None if variable in self.env else self._stored_keys.get(variable)
        is_mainland = is_mainland_variable or (stored and stored.provider == mainland_name)
        return mainland_name if is_mainland and name not in self.settings.providers else name

    def _key_command(self, name: str) -> "KeyCommand":
        from treadle.providers.key_command import KeyCommand

        command = self._settings_of(name).key_command or self.settings.api_key_helper
        return self._key_commands.setdefault(command, KeyCommand(command, self.env, self._hide))

    def _header_texts(self, name: str) -> dict[str, str]:
        lines = self.env.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines() if name == "anthropic" else ()
        return dict(line.partition(":")[::2] for line in lines if line.strip()) | self._settings_of(name).headers

    def _headers(self, name: str) -> Iterator[tuple[str, str]]:
        for header, text in self._header_texts(name).items():
            if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", header.strip()):
                raise TreadleError(f"A header for {name} has a name that HTTP does not allow: {header[:12]!r}...")
            if missing := [variable for variable in re.findall(_VARIABLE, text) if variable not in self.env]:
                raise TreadleError(f"The {header} header for {name} needs the variable {missing[0]}, which is not set.")
            yield header.strip().lower(), re.sub(_VARIABLE, lambda found: self.env[found[1]], text).strip()

    def _provider_by_address(self, name: str) -> Provider:
        """A vendor's own address brings its profiles, as when ANTHROPIC_BASE_URL names DeepSeek's."""
        provider, address = self.providers[name], self.other_address(name).rstrip("/").removesuffix("/v1")
        if not address.startswith("https:") or self._settings_of(name).vendor:
            return provider
        known = next((one for one in PROVIDERS.values() if one.base_url.removesuffix("/v1") == address), provider)
        return replace(provider, vendor=known.vendor, is_mainland=known.is_mainland)


def shown_name(provider: str, model_id: str) -> str:
    return model_id if provider == "anthropic" and model_id.startswith("claude-") else f"{provider}/{model_id}"


def wire_class(name: WireName) -> type[Wire]:
    if name == "messages":
        from treadle.providers.wires.messages import MessagesWire

        return MessagesWire
    if name == "responses":
        from treadle.providers.wires.responses import ResponsesWire

        return ResponsesWire
    from treadle.providers.wires.chat import ChatWire

    return ChatWire


def _other_platform(name: str) -> str:
    """The name of a provider's mainland platform, or the reverse. There may be no such provider."""
    return name.replace("-cn", "") if "-cn" in name else re.sub("(-anthropic)?$", r"-cn\1", name, count=1)


def _provider(name: str, own: ProviderSettings) -> Provider:
    """The built-in provider with the user's settings laid over it, or a new one. Raises if the settings are wrong."""
    if name == LOCAL or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise TreadleError(f"A provider cannot be named {name!r}. Use letters, digits and hyphens, and not `local`.")
    if name not in PROVIDERS and not own.base_url:
        raise TreadleError(f"The setting providers.{name} needs a baseUrl.{suggestion(name, PROVIDERS)}")
    if own.vendor and own.vendor not in (vendors := dict.fromkeys(one.vendor for one in PROVIDERS.values())):
        raise TreadleError(f"The setting providers.{name}.vendor must be one of {', '.join(vendors)}.")
    if re.search(_VARIABLE, own.api_key or ""):
        raise TreadleError(f"The setting providers.{name}.apiKey takes the key itself. Name a variable in keyVariable.")
    if own.proxy and not re.fullmatch(r"(?i)((https?|socks|socks5h?)://)?[^/\s]+/?", own.proxy.strip()):
        raise TreadleError(f"The setting providers.{name}.proxy must be http://, https:// or socks5://HOST:PORT.")
    ours = PROVIDERS.get(name) or Provider("", vendor=name, needs_key=False)
    provider = replace(ours, wire=own.wire or ours.wire, vendor=own.vendor or ours.vendor)
    return replace(provider, key_variables=(own.key_variable,), needs_key=True) if own.key_variable else provider


def _network_variables(own: ProviderSettings) -> Iterator[tuple[str, str]]:
    if own.ca_bundle:
        yield "SSL_CERT_FILE", os.path.expanduser(own.ca_bundle)
    if own.proxy is not None:
        yield from ((name, own.proxy) for name in ("https_proxy", "http_proxy"))
        yield from ((name, "" if own.proxy else "*") for name in ("no_proxy", "NO_PROXY"))
