"""The rows of /status that the terminal app and the editors share."""

from treadle.app.language import tr
from treadle.core.spending import dollars
from treadle.engine.session import Session
from treadle.frontends.modes import MODE_NAMES


def session_facts(session: Session, folder: str, *, sandbox: str) -> list[tuple[str, str]]:
    """Labels and values, translated. Each front end has its own words for the `sandbox`."""
    overview = session.overview
    return [
        (tr("Session"), session.id),
        (tr("Folder"), folder),
        (tr("Model"), f"{overview.model} ({overview.effort})" if overview.effort else overview.model),
        (tr("Mode"), f"{tr(MODE_NAMES[overview.mode])} ({overview.mode})"),
        (tr("Sandbox"), tr(sandbox)),
        (tr("Context"), tr(f"{overview.context_tokens:,} of {overview.window:,} tokens")),
        (tr("Cost"), tr("cost unknown") if overview.usage.cost_usd is None else dollars(overview.usage.cost_usd)),
    ]
