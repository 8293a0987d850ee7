"""What a rewind has done, in lines for the user."""

from collections.abc import Iterator

from treadle.core.events import Rewound
from treadle.core.text import some


def rewind_lines(event: Rewound, root: str) -> Iterator[tuple[str, str]]:
    """Each line with its tone. The first line sums up the rewind."""
    gone = {change.path for change in event.changes if not change.after}
    lists = (
        ("Restored: {}.", [path for path in event.paths if path not in gone], ""),
        ("Removed: {}.", [path for path in event.paths if path in gone], ""),
        ("Kept as you left it: {}.", event.kept, ""),
        ("Not undone, since no checkpoint holds it: {}.", event.lost, "caution"),
        ("Left for you to decide: {}.", event.conflicts, "caution"),
        ("Could not write {}.", event.failed, "bad"),
    )
    sentences = ["Took back the last rewind." if event.is_redo else f"Went back to before prompt {event.to}."]
    if not event.conversation:
        sentences.append("The conversation is as it was.")
    if not event.paths:
        sentences.append("No file was changed.")
    yield " ".join(sentences), ""
    for form, paths, style in lists:
        if names := some([path.removeprefix(f"{root}/") for path in paths], 10):
            yield form.format(names), style
