"""Says what really went wrong, which the SDK often has several exceptions deep."""

import json
import os
import re
import ssl
from collections.abc import Iterator, Sequence

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, PreRegistrationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError, UrlElicitationRequiredError
from mcp_types import URL_ELICITATION_REQUIRED
from pydantic import ValidationError

from treadle.core.errors import ToolError, TreadleError, describe
from treadle.core.text import one_line
from treadle.features.mcp.server import ForgottenError, LoginNeededError, LostError

# Many servers answer an old session with 400 in place of 404, and with no message that the SDK can read.
_NO_SUCH_SESSION = "(?i)session|^Server returned an error response"


def explained(error: BaseException, refusals: Sequence[str] = ()) -> TreadleError:
    match min(_leaves(error), key=lambda one: isinstance(one, ConnectionClosedError)):  # that is only a consequence
        case TreadleError() as ours:
            return ours
        case AuthorizationRequiredError(challenge=challenge):
            return LoginNeededError(challenge)
        case PreRegistrationRequiredError(issuer=issuer):
            return ToolError(f"{issuer} lets no client register itself. Set oauth.clientId and oauth.callbackPort.")
        case OAuthError() as refusal:
            cause = explained(refusal.__cause__) if isinstance(refusal.__cause__, httpx2.HTTPError) else ""
            return ToolError(one_line(f"The login failed. {cause or f'{refusal}.'} {refusal.description or ''}", 600))
        case SessionNotFoundError():
            return ForgottenError("It has forgotten the session.")
        case ConnectionClosedError(__cause__=cause):
            return LostError(str(explained(cause)) if cause else "The connection closed.")
        case MCPError(code=code) as refusal if code == URL_ELICITATION_REQUIRED and refusal.data:
            pages = UrlElicitationRequiredError.from_error(refusal.error).elicitations
            return ToolError("\n".join(f"The user must first open {page.url} ({page.message})" for page in pages))
        case MCPError(message=message) if "HTTP 400" in str(refusals) and re.search(_NO_SUCH_SESSION, message):
            return ForgottenError(f"It answered {refusals[0]}: {message}")
        case MCPError(code=code, message=message, data=data):
            details = f" ({one_line(json.dumps(data, ensure_ascii=False), 1_000)})" if data else ""
            return ToolError(f"It answered {refusals[0] if refusals else f'with error {code}'}: {message}{details}")
        case httpx2.HTTPStatusError(response=response):
            return ToolError(f"It answered HTTP {response.status_code} {response.reason_phrase}.")
        case httpx2.RequestError() as failure:
            return LostError(f"The connection to {failure.request.url.netloc.decode()} failed: {_root_of(failure)}.")
        case ValidationError() as invalid:
            first = invalid.errors()[0]
            return ToolError(f"Its answer breaks the protocol at {'.'.join(map(str, first['loc']))}: {first['msg']}.")
        case RuntimeError() as refusal:  # as for a version of the protocol that the SDK does not know
            return ToolError(str(refusal))
        case other:
            return ToolError(describe(other))


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _root_of(error: BaseException) -> str:
    words = str(error) or type(error).__name__
    cause: BaseException | None = error
    while cause:
        cause = next(_leaves(cause))
        if isinstance(cause, OSError) and cause.errno:
            return (
                str(cause.strerror) if isinstance(cause, ssl.SSLError) or cause.errno < 0 else os.strerror(cause.errno)
            )
        cause = cause.__cause__ or cause.__context__
    return words.rstrip(".")
