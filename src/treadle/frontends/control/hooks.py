"""The program's callbacks, as hooks like any other."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.features.hooks.config import EVENTS, GUARDS, Handler, Hook
from treadle.frontends.control.channel import Channel, UndeliveredError
from treadle.frontends.control.launch import Matcher


def hooks_in(config: Mapping[str, Sequence[Matcher]], channel: Channel) -> list[Hook]:
    """Raises TreadleError for a hook that would never run, since it may be a guard."""
    hooks = []
    for event, group in ((event, group) for event, groups in config.items() for group in groups):
        if event not in EVENTS:
            raise TreadleError(f"Treadle does not support hooks for {event}. It has {', '.join(EVENTS)}.")
        matcher = (group.matcher or "").strip()
        try:
            re.compile("" if matcher == "*" else matcher)
        except re.error as error:
            raise TreadleError(
                f"The matcher {matcher!r} of a {event} hook is no regular expression: {error}."
            ) from None
        for name in group.hook_callback_ids:
            handler = Handler("callback", name, timeout=group.timeout, on_failure=group.on_failure)
            hooks.append(Hook(event, matcher, handler, "the program", {}, partial(_call, channel, name)))
    return hooks


async def _call(channel: Channel, name: str, payload: Json) -> Json:
    request = {"subtype": "hook_callback", "callback_id": name, "input": payload}
    if payload["hook_event_name"] == "SessionEnd":
        channel.tell(request)
        return {}
    try:
        return await channel.ask(request | {"tool_use_id": payload.get("tool_use_id")})
    except UndeliveredError as error:
        if payload["hook_event_name"] in GUARDS:
            return {"decision": "block", "reason": str(error)}
        raise
