"""A message's uuid says where it is in the session, so that it can be found again after a resume."""

import re
from itertools import takewhile

from treadle.core.errors import TreadleError
from treadle.core.events import Replied, RunStarted, SessionStarted, UserSaid
from treadle.engine.session import Session

_PREFIX_LENGTH = 24  # characters of the session's id, with which a uuid starts


def uuid_at(session_id: str, prompt: int, reply: int = 0) -> str:
    """Reply 0 is the prompt itself."""
    return f"{session_id[:_PREFIX_LENGTH]}{prompt:06x}{reply:06x}"


def place_of(uuid: str, session: Session, standing: list[int]) -> tuple[int, int]:
    """The numbers of the prompt and of the reply. `standing` are those of the prompts that no rewind has taken back."""
    lineage = (session.id, *(event.session_id for event in session.past if isinstance(event, SessionStarted)))
    start, numbers = uuid[:_PREFIX_LENGTH], uuid[_PREFIX_LENGTH:]
    if re.fullmatch("[0-9a-f]{12}", numbers) and any(one.startswith(start) for one in lineage):
        prompt, reply = int(numbers[:6], 16), int(numbers[6:], 16)
        if prompt in standing:
            return prompt, reply
    raise TreadleError(f"This session has no message {uuid} that starts a turn, or that the model wrote.")


async def go_back_to(uuid: str, drops_turn: str | None, session: Session, standing: list[int]) -> None:
    """Take back the conversation after that reply, and leave the files."""
    prompt, reply = place_of(uuid, session, standing)
    starts = [at for at, event in enumerate(session.past) if isinstance(event, RunStarted)]
    after = session.past[starts[standing.index(prompt)] + 1 :]
    turn = list(takewhile(lambda event: not isinstance(event, RunStarted), after))
    if not reply or reply != sum(isinstance(event, Replied) for event in turn):
        raise TreadleError("Treadle goes back only whole turns, so --resume-session-at must name a turn's last reply.")
    dropped = [number for number in standing if number > prompt]
    if drops_turn is not None:
        said = sum(isinstance(event, UserSaid) for event in after[len(turn) :])
        if said > 1 or [uuid_at(drops_turn, number) for number in dropped] != [drops_turn]:
            raise TreadleError(
                f"Resume rejected by --resume-drops-turn: what follows is not just the turn {drops_turn}."
            )
    if dropped:
        await session.rewind(dropped[0], files=False)
