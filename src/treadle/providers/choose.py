"""From a model's name to a model."""

from collections.abc import Mapping

from treadle.core.errors import NoModelError, TreadleError
from treadle.core.protocols import Model
from treadle.core.text import suggestion
from treadle.providers.profiles import ALIASES, PROVIDERS, Profile, Provider, Service, profile_for
from treadle.providers.streaming import Endpoint, StreamingModel, Wire


def default_name(env: Mapping[str, str]) -> str:
    """The default model of the first provider that has a key, if any has."""
    for name, provider in PROVIDERS.items():
        if provider.default_model and provider.has_key_in(env):
            return f"{name}/{provider.default_model}"
    return ""


def open_model(
    name: str, *, env: Mapping[str, str], idle_seconds: float, window: int | None, may_download: bool
) -> tuple[Model, Profile]:
    """Nothing is contacted until the first request."""
    provider_name, model_id = split_name(name)
    profile = profile_for(provider_name, model_id)
    if provider_name == "local":
        from treadle.providers.local.model import LocalModel

        return LocalModel(model_id, profile, env, window=window, may_download=may_download), profile

    provider = PROVIDERS[provider_name]
    endpoint = endpoint_of(provider, env)
    if provider.needs_key and not endpoint.key and not env.get(provider.url_variable, "").strip():
        message = f"{name} needs a key: set {provider.key_variables[0]}. --model local needs none."
        raise NoModelError(message, provider_name, name)
    wire: Wire
    if provider.wire == "messages":
        from treadle.providers.messages import MessagesWire

        wire = MessagesWire(model_id, profile)
    else:
        from treadle.providers.chat import ChatWire

        wire = ChatWire(model_id, profile)
    shown = (
        model_id if provider_name == "anthropic" and model_id.startswith("claude-") else f"{provider_name}/{model_id}"
    )
    return StreamingModel(shown, wire, endpoint, env, price=profile.price, idle_seconds=idle_seconds), profile


def endpoint_of(provider: Provider | Service, env: Mapping[str, str]) -> Endpoint:
    variable = next((variable for variable in provider.key_variables if env.get(variable, "").strip()), "")
    url = env.get(provider.url_variable, "").strip() or provider.base_url
    return Endpoint(url, env.get(variable, "").strip(), variable)


def split_name(name: str) -> tuple[str, str]:
    name = name.strip().removesuffix("[1m]")  # Claude Code's way to ask for the window that is now standard
    name = ALIASES.get(name, name)
    if name.startswith("claude-"):
        return "anthropic", name
    provider, _, model_id = name.partition("/")
    if provider == "local" or (provider in PROVIDERS and model_id):
        return provider, model_id
    if provider == "openai":
        raise TreadleError(f"Treadle does not speak OpenAI's Responses API. Use openai-chat/{model_id or 'ID'}.")
    raise TreadleError(
        f"Cannot tell whose model {name!r} is.{suggestion(provider, [*ALIASES, *PROVIDERS, 'local'])} "
        f"Name it as PROVIDER/ID, with one of {', '.join(PROVIDERS)}; or use {', '.join(ALIASES)} or local."
    )
