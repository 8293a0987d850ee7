"""Values and refusals as HTTP responses."""

from collections.abc import Mapping

import msgspec
from starlette.responses import Response

from treadle.core.text import well_formed
from treadle.frontends.server.refusals import STATUSES, Problem, RefusalError


def as_json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def refusal(error: RefusalError) -> Response:
    return as_json(Problem(error.code, well_formed(str(error))), STATUSES[error.code], error.headers)
