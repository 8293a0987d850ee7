"""Deliveries that follow Standard Webhooks. Each sender has a secret of their own."""

import hmac
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from treadle.core.json_values import is_too_deep
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.settings import WebhookSettings
from treadle.frontends.server.tasks.admission import DEEPEST_INPUT
from treadle.frontends.server.tasks.signing import key_in, signature
from treadle.frontends.server.triggers.trigger import Firing

WINDOW_SECONDS = 300
_LARGEST_BODY = 1_000_000


class Webhook:
    def __init__(self, settings: WebhookSettings, env: Mapping[str, str]) -> None:
        self._keys = {sender: key_in(variable, env) for sender, variable in settings.senders.items()}
        self.when = ", ".join(self._keys)

    def read(self, headers: Mapping[str, str], body: bytes) -> Firing:
        if len(body) > _LARGEST_BODY:
            raise RefusalError("too_large", f"A webhook's body can be {_LARGEST_BODY // 10**6} MB.")
        message_id, sent, given = (headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature"))
        if not (message_id and given and re.fullmatch(r"[0-9]{1,12}", sent)):
            raise RefusalError("no_token", "Send webhook-id, webhook-timestamp and webhook-signature.")
        offered = [one.encode("latin-1") for one in given.split()]  # several, while a secret is being changed
        for sender, key in self._keys.items():
            wanted = signature(key, message_id, sent, body).encode()
            if any(hmac.compare_digest(wanted, one) for one in offered):
                if abs(time.time() - int(sent)) > WINDOW_SECONDS:
                    raise RefusalError("expired_token", f"webhook-timestamp is over {WINDOW_SECONDS} seconds from now.")
                return Firing(f"{sender} {message_id}", _data_in(body), f"from {sender}")
        raise RefusalError("bad_token", "The signature is not that of any sender of this trigger.")


def _data_in(body: bytes) -> Any:
    """What is not JSON of a sound depth is text."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if (data := msgspec.json.decode(body)) is not None and not is_too_deep(data, DEEPEST_INPUT):
            return data
    return body.decode(errors="replace")
