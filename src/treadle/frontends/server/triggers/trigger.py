"""One trigger's way from an event to a task."""

import json
import logging
import uuid
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from treadle.core.errors import TreadleError, describe
from treadle.core.identity import Identity
from treadle.core.prompts import sections
from treadle.core.text import well_formed
from treadle.engine.screening import marked, orders_in, revealed
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.settings import TriggerSettings
from treadle.frontends.server.tasks.admission import check_order
from treadle.frontends.server.tasks.records import Order, Task
from treadle.frontends.server.tasks.workflows import plan_named
from treadle.frontends.server.triggers.views import Kind, Receipt
from treadle.workflows.embedded import scrubbed
from treadle.workflows.plan import Plan

if TYPE_CHECKING:
    from treadle.frontends.server.service import Service

LONGEST_EVENT = 30_000  # characters
_KINDS: tuple[Kind, ...] = ("schedule", "files", "webhook", "github")
_PROMPTS = sections(__file__)


class Firing(NamedTuple):
    key: str  # the same for each repeat of it
    data: Any = None  # from outside
    label: str = ""  # for the title, in words that are not from outside
    base: str = ""
    issue: int = 0


class Trigger:
    def __init__(self, name: str, settings: TriggerSettings, service: "Service") -> None:
        self.name, self.settings, self._service = name, settings, service
        self.problem = ""
        if len(kinds := [kind for kind in _KINDS if getattr(settings, kind)]) != 1:
            raise TreadleError("It needs just one of `schedule`, `files`, `webhook` and `github`.")
        if bool(settings.prompt.strip()) == bool(settings.workflow):
            raise TreadleError("It needs either a `prompt` or a `workflow`.")
        if (settings.inputs and settings.prompt) or (settings.until and settings.workflow):
            raise TreadleError("`inputs` are for a workflow, and `until` is for a prompt.")
        if bool(settings.user) != bool(service.settings.jwt) or (settings.roles and not settings.user):
            raise TreadleError(
                "With server.jwt it needs the `user` that it runs as. Without, it takes none, nor roles."
            )
        self.kind = kinds[0]
        self.caller = Caller(Identity(settings.user, settings.roles) if settings.user else None)
        self.source = service.sources.choose(self.caller, settings.repository)
        is_in_place = self.source.project and not settings.base and self.kind != "github"
        given = {
            key: getattr(settings, key) for key in ("prompt", "workflow", "inputs", "base", "until", "mode", "model")
        }
        clone = (
            not (is_in_place and (settings.workflow or settings.files)) if settings.clone is None else settings.clone
        )
        self.order = Order(trigger=name, repository=self.source.name, clone=clone, **given)
        check_order(service, Task(id="", identity=self.caller.identity, order=self.order))

    @property
    def last(self) -> Task | None:
        return next((task for task in self._service.tasks.of(self.caller) if task.order.trigger == self.name), None)

    @property
    def is_busy(self) -> bool:
        return bool((last := self.last) and not last.has_ended)

    def look_ahead(self) -> None:
        """Its workflow is read only when it is set off, so a fault there is only a warning."""
        try:
            if self.order.workflow:
                self._plan()
        except (TreadleError, OSError) as error:
            self.problem = well_formed(describe(error))
            logging.getLogger("treadle").warning("The trigger %s cannot run yet. %s", self.name, self.problem)

    def fire(self, firing: Firing) -> Receipt:
        """The task's id comes from the key, so the one write that stores the task also marks the event as seen."""
        task_id = str(uuid.uuid5(uuid.NAMESPACE_URL, ascii((str(self._service.folder), self.name, firing.key))))
        if self._service.tasks.get(task_id):
            return Receipt("repeated", task_id)
        try:
            self._service.tasks.add(self.caller, self._order_for(firing), task_id)
        except TreadleError as error:
            self.problem = str(error)
            raise
        self.problem = ""
        return Receipt("started", task_id)

    def _plan(self) -> Plan:
        return plan_named(self.order.workflow, self.source.project or self._service.sources.root)

    def _order_for(self, firing: Firing) -> Order:
        order = replace(self.order, title=f"{self.name}: {firing.label}".removesuffix(": "))
        if firing.base and order.clone and not order.base:
            order = replace(order, base=firing.base)
        if firing.data is None:
            return order
        data = scrubbed(firing.data, self._service.tasks.redact)
        order = replace(order, has_outside_text=True, issue=firing.issue if self.source.github else 0)
        event = _fenced(data, self.kind)
        if not order.workflow:
            return replace(order, prompt=f"{order.prompt}\n\n{_PROMPTS['event']}\n{event}")
        plan = self._plan()
        offered = {"event": event, "payload": data}
        return replace(
            order, inputs=order.inputs | {one.name: offered[one.name] for one in plan.inputs if one.name in offered}
        )


def _fenced(data: Any, kind: Kind) -> str:
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    cut = f"\n[Cut: the whole is {len(text):,} characters.]" if len(text) > LONGEST_EVENT else ""
    text = revealed(text[:LONGEST_EVENT])[: 2 * LONGEST_EVENT] + cut
    return marked(text, kind, orders_in(text))
