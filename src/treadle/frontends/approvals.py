"""What every front end says about a request for approval."""

from treadle.core.effects import Connect, Risk, RunCommand
from treadle.core.events import ApprovalRequested

RISK_SENTENCES: dict[Risk, str] = {"low": "Low risk.", "medium": "Medium risk.", "high": "High risk."}


def command_of(request: ApprovalRequested) -> RunCommand | None:
    return next((effect for effect in request.effects if isinstance(effect, RunCommand)), None)


def host_of(request: ApprovalRequested) -> str:
    """HOST:PORT, if the request is about one more connection of a call that is already running."""
    match request.effects:
        case [Connect(host, port)] if request.id != request.call.id:
            return f"{host}:{port}"
    return ""


def risk_and_reason(request: ApprovalRequested) -> str:
    sandbox = " It runs in the sandbox." if command_of(request) and request.sandboxed else ""
    return f"{RISK_SENTENCES[request.risk]} {request.reason}{sandbox}"
