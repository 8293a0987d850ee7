"""What to export and where to, from the settings and the standard variables."""

import os
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from treadle.app.settings import Loaded
from treadle.app.settings.credentials import given_variables
from treadle.core.errors import TreadleError
from treadle.core.extras import require_extra

_USUAL_ADDRESS = "http://localhost:4318"
_PROTOCOL = "http/protobuf"
_MODULES = ("opentelemetry", "opentelemetry.sdk", "opentelemetry.exporter", "opentelemetry.exporter.otlp")
_PATIENCE_MS = 2_000


class Destination(Struct, frozen=True):
    url: str
    headers: dict[str, str]

    @property
    def shown(self) -> str:
        """Without a password or a query."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Options(Struct, frozen=True, kw_only=True):
    traces: Destination | None
    metrics: Destination | None
    content: bool
    resource: dict[str, str]
    parent: dict[str, str]  # the W3C headers of the trace that this process is a part of
    patience: float  # seconds to wait for the collector at the end


def options_from(loaded: Loaded) -> Options | None:
    """None if the variables turn everything off. The SDK reads the rest of them itself."""
    env = {name: value.strip() for name, value in given_variables(loaded).items()}
    settings = loaded.settings.telemetry
    if env.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    traces, metrics = (_destination(signal, settings.endpoint, env) for signal in ("TRACES", "METRICS"))
    if not (traces or metrics):
        return None
    for module in _MODULES:  # one at a time, since looking for one imports the packages above it
        require_extra("otel", "OpenTelemetry", module)
    captures = env.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower()
    resource = {"service.name": "treadle"} | _pairs(env.get("OTEL_RESOURCE_ATTRIBUTES", ""))
    patience = env.get("OTEL_BSP_EXPORT_TIMEOUT", "")
    return Options(
        traces=traces,
        metrics=metrics,
        content=captures in ("true", "span_only", "span_and_event") if settings.content is None else settings.content,
        resource=resource | ({"service.name": name} if (name := env.get("OTEL_SERVICE_NAME")) else {}),
        parent={name.lower(): os.environ[name] for name in ("TRACEPARENT", "TRACESTATE") if name in os.environ},
        patience=(int(patience) if patience.isdecimal() else _PATIENCE_MS) / 1000,
    )


def _destination(signal: str, endpoint: str, env: Mapping[str, str]) -> Destination | None:
    def variable(name: str) -> str:
        return env.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")

    exporters = [name.strip() for name in (env.get(f"OTEL_{signal}_EXPORTER") or "otlp").lower().split(",")]
    if exporters == ["none"]:
        return None
    if "otlp" not in exporters:
        raise TreadleError(f"OTEL_{signal}_EXPORTER must be otlp or none.")
    if (variable("PROTOCOL") or _PROTOCOL) != _PROTOCOL:
        raise TreadleError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {_PROTOCOL}, which collectors take on port 4318.")
    base = endpoint or env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or _USUAL_ADDRESS
    url = env.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or f"{base.rstrip('/')}/v1/{signal.lower()}"
    if not url.lower().startswith(("http://", "https://")):
        raise TreadleError("The collector's address must start with http:// or https://.")
    return Destination(url, _pairs(variable("HEADERS")))


def _pairs(text: str) -> dict[str, str]:
    pairs = (item.partition("=") for item in text.split(","))
    return {unquote(name).strip(): unquote(value).strip() for name, sign, value in pairs if sign and name.strip()}
