"""What has been paid for, and sums that keep what is known when a part is not."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct, field

from treadle.core.events import Event, Replied, Spent
from treadle.core.messages import Usage

_LABELS = ("model", "purpose", "agent", "session", "project", "turn")


class Charge(Struct, frozen=True, omit_defaults=True, gc=False):
    """One request to a model, or one use of a service. The ledger stores these: add fields, and rename none."""

    usage: Usage
    model: str = ""  # empty for a service that is no model
    purpose: str = ""  # empty for a reply in the conversation
    agent: str = ""  # empty for the main one
    session: str = ""
    project: str = ""
    turn: str = ""  # the prompt that it served; only in a report made from a session's log
    user: str = ""  # for whom the session worked

    @classmethod
    def of(cls, event: Event) -> "Charge | None":
        match event:
            case Replied(reply) if reply.usage != Usage():
                return cls(reply.usage, reply.model)
            case Spent(usage, model, purpose, agent) if usage != Usage():
                return cls(usage, model, purpose or ("" if agent else "other"), agent)
        return None


class Tally(Struct):
    """Unlike a sum of `Usage`, it still gives a lower bound when a price is unknown."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    known_cost_usd: float = 0.0
    unpriced: list[str] = field(default_factory=list)  # models, or the purposes of services

    def add(self, charge: Charge) -> None:
        usage = charge.usage
        self.requests += 1
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.cache_read_tokens += usage.cache_read_tokens
        self.cache_write_tokens += usage.cache_write_tokens
        if usage.cost_usd is not None:
            self.known_cost_usd += usage.cost_usd
        elif (name := charge.model or charge.purpose) not in self.unpriced:
            self.unpriced.append(name)

    def merge(self, other: "Tally") -> None:
        self.requests += other.requests
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cache_read_tokens += other.cache_read_tokens
        self.cache_write_tokens += other.cache_write_tokens
        self.known_cost_usd += other.known_cost_usd
        self.unpriced += [name for name in other.unpriced if name not in self.unpriced]

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else self.known_cost_usd

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    @property
    def cache_hit_rate(self) -> float | None:
        return self.cache_read_tokens / self.prompt_tokens if self.prompt_tokens else None

    @property
    def cost_in_words(self) -> str:
        if not self.unpriced:
            return dollars(self.known_cost_usd)
        return f"at least {dollars(self.known_cost_usd)}" if self.known_cost_usd else "cost unknown"


class Breakdown:
    """A total, and sums by some fields of the charges, in the order in which their values first came."""

    def __init__(self, fields: Sequence[str], charges: Iterable[Charge] = ()) -> None:
        self.total = Tally()
        self.by: dict[str, defaultdict[str, Tally]] = {name: defaultdict(Tally) for name in fields}
        self.add(charges)

    def add(self, charges: Iterable[Charge], day: str = "") -> None:
        """Charges that are alike are summed first, since a month can have a million."""
        alike: defaultdict[tuple[str, ...], Tally] = defaultdict(Tally)
        labels_of = attrgetter(*_LABELS)
        for charge in charges:
            alike[labels_of(charge)].add(charge)
        for values, tally in alike.items():
            labels = dict(zip(_LABELS, values, strict=True), day=day)
            self.total.merge(tally)
            for name, groups in self.by.items():
                groups[labels[name]].merge(tally)


UNNAMED = {"purpose": "conversation", "agent": "main agent", "model": "no model"}  # what an empty field stands for


def cost_of_a_run(cost_usd: float | None) -> str:
    return "cost unknown" if cost_usd is None else f"${cost_usd:.3f}"


def dollars(amount: float) -> str:
    """With enough digits that what costs something never looks free."""
    if amount >= 0.1 or not amount:
        return f"${amount:,.2f}"
    if amount >= 0.01:
        return f"${amount:.3f}"
    return f"${max(float(f'{amount:.2g}'), 1e-6):.6f}".rstrip("0")


def how_to_price(model: str = "PROVIDER/ID") -> str:
    name = f"anthropic/{model}" if model.startswith("claude-") else model
    return f'Give the price in your settings, as `models."{name}".price`.'
