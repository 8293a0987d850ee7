"""Tells a user's clients that a run has changed their sessions, since some list resources only when told to."""

from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp.server import subscriptions
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from treadle.frontends.mcp_server.attending import RequestContext
from treadle.frontends.mcp_server.resources import uri_of


class AnnouncingServer(Server[Any]):
    """The SDK has no other way to say this to an older client over HTTP."""

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(resources_changed=True))


class Listeners:
    """Each user has a bus of their own, so that nobody learns when another works."""

    def __init__(self, most_per_user: int) -> None:
        self._most = most_per_user
        self._by_user: dict[str, tuple[subscriptions.SubscriptionBus, subscriptions.ListenHandler]] = {}

    def handler_for(self, user: str) -> subscriptions.ListenHandler:
        if user not in self._by_user:
            bus = subscriptions.InMemorySubscriptionBus()
            self._by_user[user] = bus, subscriptions.ListenHandler(bus, max_subscriptions=self._most)
        return self._by_user[user][1]

    async def announce(self, session_id: str, user: str, context: RequestContext) -> None:
        """Of the older clients, only the one that has made the call hears of it."""
        if user in self._by_user:
            for event in (subscriptions.ResourcesListChanged(), subscriptions.ResourceUpdated(uri_of(session_id))):
                await self._by_user[user][0].publish(event)
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            with suppress(Exception):  # it may have left
                await context.session.send_notification(types.ResourceListChangedNotification(), context.request_id)

    def close(self) -> None:
        for _, handler in self._by_user.values():
            handler.close()
