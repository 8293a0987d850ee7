"""Exports a stored session. Asking for that is consent enough, so it needs no setting."""

from treadle.app.settings import load
from treadle.app.settings.credentials import redactor_for
from treadle.app.telemetry.options import options_from
from treadle.app.tracing.stored import Stored
from treadle.core.errors import TreadleError
from treadle.core.text import count

_PATIENCE = 60  # seconds; the exporter's own timeout comes first


def export(stored: Stored, settings: str | None) -> str:
    """Returns a report."""
    loaded = load(stored.folder, settings, {}, trust=False)
    if not (options := options_from(loaded)):
        raise TreadleError("Nothing is sent, since OTEL_SDK_DISABLED or the OTEL_*_EXPORTER variables turn it off.")
    from treadle.app.telemetry.exporting import Exporter

    exporter = Exporter(options, redactor_for(loaded).redact)
    exporter.send_all(stored.moments)
    if failed := exporter.finish(_PATIENCE):
        advice = "Check that a collector takes OTLP over HTTP there, and any key in OTEL_EXPORTER_OTLP_HEADERS."
        raise TreadleError(f"Not everything has reached {' and '.join(failed)}. {advice}")
    sent = ((count(exporter.spans_ended, "span"), options.traces), ("the metrics", options.metrics))
    return f"Sent {' and '.join(f'{what} to {to.shown}' for what, to in sent if to)}."
