"""Checks a request against the type that its vendor's package has for it."""

from importlib import import_module

import pydantic

TYPES = {
    "/v1/messages": "anthropic.types.message_create_params:MessageCreateParamsStreaming",
    "/v1/messages/count_tokens": "anthropic.types.message_count_tokens_params:MessageCountTokensParams",
    "/v1/chat/completions": "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming",
    "/v1/responses": "openai.types.responses.response_create_params:ResponseCreateParamsStreaming",
    "/v1/responses/input_tokens": "openai.types.responses.input_token_count_params:InputTokenCountParams",
}
_adapters = {}


def consumed(value):
    """Pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: consumed(item) for key, item in value.items()}
    return value if isinstance(value, str | int | float | None) else [consumed(item) for item in value]


def fitted(request):
    """The body without whatever the vendor's type has no place for. Raises for a value of the wrong kind."""
    if request.path not in _adapters:
        module, name = TYPES[request.path].split(":")
        _adapters[request.path] = pydantic.TypeAdapter(getattr(import_module(module), name))
    return consumed(_adapters[request.path].validate_python(request.body))
