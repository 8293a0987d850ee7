"""The connection to Temporal, and the form that values take on it."""

import logging
import os
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import msgspec
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import (
    BinaryNullPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
    EncodingPayloadConverter,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)
from temporalio.envconfig import ClientConfigProfile
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

from treadle.core import threads
from treadle.core.errors import TreadleError, describe
from treadle.core.text import one_line
from treadle.workflows.temporal.depot import Depot
from treadle.workflows.temporal.messages import LARGEST_INLINE

_JSON = "json/plain"
_REFERENCE = b"treadle/git-commit"


async def connect(address: str, depot: Depot, identity: str | None = None) -> Client:
    """The namespace, TLS and API key come from Temporal's own variables and profiles."""
    converter = DataConverter(payload_converter_class=_Converter, payload_codec=_ByReference(depot))
    try:
        config = ClientConfigProfile.load(override_env_vars=dict(os.environ)).to_client_connect_config()
        config["target_host"] = address
        client = await Client.connect(**config, data_converter=converter, identity=identity, runtime=_runtime())
    except (RuntimeError, ValueError, OSError) as error:
        raise TreadleError(f"Cannot connect to Temporal at {address}: {gist(error)}") from None
    return client


def gist(error: BaseException) -> str:
    """The SDK's core words its errors as Rust's structures."""
    text = describe(error).partition("Error: ")[2] or describe(error)
    if "InvalidContentType" in text:
        return "It does not speak TLS, which an API key turns on. TEMPORAL_TLS=false turns it off."
    said = re.search(r'message: "([^"]+)"|error: (InvalidCertificate\(\w+\))', text)
    return one_line(said[1] or said[2] if said else text, 300)


@cache
def _runtime() -> Runtime:
    """Left alone, the SDK's core would write its log among the results on stdout."""
    logger = logging.getLogger("temporalio")
    logger.addHandler(logging.NullHandler())
    forwarded = LogForwardingConfig(logger, append_target_to_name=False, prepend_target_on_message=False)
    logs = LoggingConfig(TelemetryFilter(core_level="WARN", other_level="ERROR"), forwarded)
    return Runtime(telemetry=TelemetryConfig(logging=logs))


class _Json(EncodingPayloadConverter):
    @property
    def encoding(self) -> str:
        return _JSON

    def to_payload(self, value: Any) -> Payload:
        return Payload(metadata={"encoding": _JSON.encode()}, data=msgspec.json.encode(value))

    def from_payload(self, payload: Payload, type_hint: type | None = None) -> Any:
        return msgspec.json.decode(payload.data, type=type_hint or Any)


class _Converter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(BinaryNullPayloadConverter(), _Json())


class _ByReference(PayloadCodec, WithSerializationContext):
    """A large value goes to the git remote, and the history holds the name of its commit."""

    def __init__(self, depot: Depot, run: str = "") -> None:
        self._depot, self._run = depot, run

    def with_context(self, context: SerializationContext) -> Self:
        return type(self)(self._depot, getattr(context, "workflow_id", None) or "")

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._stored(one) if len(one.data) > LARGEST_INLINE else one for one in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._loaded(one) if one.metadata.get("encoding") == _REFERENCE else one for one in payloads]

    async def _stored(self, payload: Payload) -> Payload:
        commit: str = await threads.call(self._depot.store, self._run, payload.data)
        return Payload(metadata={"encoding": _REFERENCE}, data=commit.encode())

    async def _loaded(self, payload: Payload) -> Payload:
        data: bytes = await threads.call(self._depot.load, self._run, payload.data.decode())
        return Payload(metadata={"encoding": _JSON.encode()}, data=data)
