"""`--temporal`, and `treadle workflow stop`"""

import argparse
import sys
from pathlib import Path

from treadle.cli.agent_flags import positive

TYPE_CHECKING = False  # importing typing would slow `treadle workflow --help`
if TYPE_CHECKING:
    from treadle.workflows.record import Record
    from treadle.workflows.temporal.posting import Posting

_FLAGS = {"temporal": "address", "queue": "queue", "remote": "remote", "dead_after": "dead_after"}


def add_fleet_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("many machines").add_argument
    add("--temporal", metavar="ADDRESS", help="run the steps on the workers of this Temporal server")
    add("--queue", metavar="NAME", help="the workers' task queue (default treadle)")
    add("--remote", metavar="NAME|URL", help="the git remote that carries the code (default treadle)")
    add("--dead-after", type=_seconds, metavar="SECONDS", help="of a worker's silence, its steps move (default 30)")


def posting_for(args: argparse.Namespace, record: "Record") -> "Posting | None":
    """None if the run stays here. One that is resumed goes where it went before."""
    from msgspec.structs import replace

    from treadle.core.errors import TreadleError
    from treadle.workflows.temporal.posting import Posting, load_posting

    given = {field: value for flag, field in _FLAGS.items() if (value := getattr(args, flag)) is not None}
    earlier = load_posting(Path.cwd().resolve(), record.run_id) if record.past.begun else None
    if not (earlier or given):
        return None
    if not (posting := replace(earlier or Posting(""), **given)).address:
        raise TreadleError(
            "Give --temporal ADDRESS, such as localhost:7233. --queue, --remote and --dead-after need it."
        )
    _require_temporal()
    return posting


def stop(args: argparse.Namespace) -> int:
    import asyncio

    from treadle.core.errors import TreadleError
    from treadle.workflows.record import Record
    from treadle.workflows.temporal.posting import load_posting

    root = Path.cwd().resolve()
    run_id = Record(root, args.run_id).run_id
    if not (posting := load_posting(root, run_id)) or not posting.out:
        raise TreadleError(f"This folder has no run {run_id} that is out on Temporal.")
    _require_temporal()
    from treadle.workflows.temporal import client

    asyncio.run(client.stop(root, posting, posting.out))
    print(f"The run is stopping. To bring back its work so far: treadle workflow resume {run_id}", file=sys.stderr)
    return 0


def _require_temporal() -> None:
    from treadle.core.extras import require_extra

    require_extra("temporal", "A run on Temporal", "temporalio")


def _seconds(text: str) -> float:
    if not 2 <= (seconds := positive(float)(text)) <= 86_400:
        raise argparse.ArgumentTypeError("give from 2 to 86400 seconds")
    return seconds
