"""/cost"""

from collections.abc import Mapping
from pathlib import Path

from treadle.app.language import tr
from treadle.app.spending_reports import SESSION_FIELDS, charges_in, logged_events
from treadle.core import threads
from treadle.core.spending import UNNAMED, Breakdown, Tally, how_to_price
from treadle.core.text import count, some
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.commands.reports import show_pairs
from treadle.frontends.terminal.drawing.displays import bar
from treadle.frontends.terminal.drawing.summaries import percent
from treadle.frontends.terminal.drawing.tables import columns
from treadle.frontends.terminal.drawing.text import Rows, clipped, line

MOST_ROWS = 20

_TITLES = {"turn": "By prompt", "model": "By model", "purpose": "By purpose", "agent": "By agent"}
_GAP = 2
_NARROWEST_NAME = 12


async def cost(chat: Chat, arguments: str) -> None:
    overview = chat.session.overview
    logged = await threads.call(logged_events, Path(chat.view.root), chat.session.id)
    spent = Breakdown(SESSION_FIELDS, charges_in(logged or chat.session.past))  # a new fork has no log yet
    total, share = spent.total, overview.context_tokens / overview.window
    tokens = (
        ("Input", total.input_tokens),
        ("Read from the cache", total.cache_read_tokens),
        ("Written to the cache", total.cache_write_tokens),
        ("Output", total.output_tokens),
    )
    pairs = [
        (tr("Cost"), tr(total.cost_in_words)),
        *((tr(name), tr(count(number, "token"))) for name, number in tokens),
        (tr("Cache hits"), _hit_rate(total)),
        (tr("Context"), f"{bar(share).plain} {percent(share)}"),
    ]
    show_pairs(chat, pairs)
    for field, groups in spent.by.items():
        if any(groups):  # or all is the conversation's, or the main agent's
            chat.view.show(_table(field, groups, chat.screen.width))
            if len(groups) > MOST_ROWS:
                chat.view.say(tr(f"`treadle usage --session {chat.session.id[:8]}` lists the earlier ones too."), "dim")
    if total.unpriced:
        chat.view.say(tr(f"No price is known for {some(total.unpriced)}. {how_to_price()}"), "dim")


def _table(field: str, groups: Mapping[str, Tally], width: int) -> Rows:
    rows = [[line((tr(title), "bold")) for title in (_TITLES[field], "Cost", "Tokens", "Cache hits")]]
    for name, tally in list(groups.items())[-MOST_ROWS:]:
        is_ours = field == "purpose" or not name
        label = tr(name or UNNAMED[field]) if is_ours else name
        rows.append([*map(line, (label, tr(tally.cost_in_words), f"{tally.total_tokens:,}", _hit_rate(tally)))])
    figures_width = sum(max(cell.cell_len for cell in column) + _GAP for column in [*zip(*rows, strict=True)][1:])
    room = max(width - figures_width - _GAP, _NARROWEST_NAME)
    return columns([[clipped(label, room), *figures] for label, *figures in rows], width)


def _hit_rate(tally: Tally) -> str:
    return "-" if tally.cache_hit_rate is None else percent(tally.cache_hit_rate)
