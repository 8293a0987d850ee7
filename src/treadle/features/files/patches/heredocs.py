"""GPT models also run apply_patch as if it were a program. Such a command becomes a call of the tool."""

from treadle.core.context import Context
from treadle.core.effects import RunCommand
from treadle.core.errors import ToolError
from treadle.core.events import ToolDecided, ToolFinished
from treadle.core.messages import ToolCall, is_users
from treadle.features.files.patches import ApplyPatch
from treadle.features.files.patches.parsing import COMMAND, HEREDOC

_MOVED = "[The shell is now in "
_NO_PROGRAM = "Nothing was run: apply_patch is a tool, not a program."


def as_patch_call(call: ToolCall, context: Context) -> ToolCall:
    """Other commands stay as they are, and so do all for a model that lacks the tool."""
    command = str(call.input["command"]).strip()
    tools = (*context.briefing.tools, *context.unlisted_tools())
    if not COMMAND.match(command) or is_users(call.id) or all(spec.name != ApplyPatch.name for spec in tools):
        return call
    first, *rest = (line.rstrip() for line in command.split("\n"))
    heredoc = HEREDOC.fullmatch(first)
    if not heredoc or heredoc["end"] in rest[:-1]:  # the shell would miss the program, and run the rest regardless
        raise ToolError(f"{_NO_PROGRAM} Call it with the patch alone, and give Bash any other command afterwards.")
    if not (heredoc["folder"] or "").lstrip("'\"").startswith("/") and _may_have_left_the_project_folder(context):
        raise ToolError(f"{_NO_PROGRAM} Call it, with paths from {context.host.root}.")
    return ToolCall(call.id, ApplyPatch.name, {"input": command})


def _may_have_left_the_project_folder(context: Context) -> bool:
    """Judged by the shell's last command. If the shell has left, nobody can tell where the model's paths start."""
    results: dict[str, str] = {}
    for event in reversed(context.past):
        if isinstance(event, ToolFinished):
            results[event.call_id] = event.text
        elif isinstance(event, ToolDecided):
            command = next((effect for effect in event.effects if isinstance(effect, RunCommand)), None)
            if command:
                return bool(command.folder) or _MOVED in results.get(event.call.id, _MOVED)
    return False
