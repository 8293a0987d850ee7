"""All that a seed decides: the project, what the model does to it, and what goes wrong."""

import random
from dataclasses import dataclass, field

MODELS = ("claude-sonnet-5-6", "openai-chat/any", "openai/any", "openai/gpt-5.2")  # the last edits with patches
_FOLDERS = ("src", "src/deep", "文档")

# Each place, with about how often a session passes it.
IN_A_STREAM = "in a stream"
IN_A_COMMAND = "in a command"
IN_AN_MCP_CALL = "in an MCP call"
IN_A_LOG_APPEND = "in a log append"
BEFORE_A_RESULT = "between effect and result"
IN_A_FILE_WRITE = "in a file write"
AT_A_RENAME = "at a rename or removal"
IN_OTHER_STATE = "in a write of other state"
AT_ANY_TIME = "at any time"
PLACES = {
    IN_A_STREAM: 8,
    IN_A_COMMAND: 3,
    IN_AN_MCP_CALL: 2,
    IN_A_LOG_APPEND: 50,
    BEFORE_A_RESULT: 14,
    IN_A_FILE_WRITE: 3,
    AT_A_RENAME: 5,
    IN_OTHER_STATE: 10,
    AT_ANY_TIME: 1,
}

SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT")
CUT, STALL = "stream cut", "stream stalled"
HOME_FULL, PROJECT_FULL = "home disk full", "project disk full"
MCP_KILLED = "MCP server killed"
SAME_SESSION, OTHER_SESSION = "2nd writer, same session", "2nd session, same project"
HARMS = {
    "SIGKILL": 8,
    "SIGTERM": 2,
    "SIGINT": 2,
    CUT: 1.5,
    STALL: 1,
    HOME_FULL: 4,
    PROJECT_FULL: 2,
    MCP_KILLED: 2,
    SAME_SESSION: 1.5,
    OTHER_SESSION: 1.5,
}
_ONLY_AT = {CUT: [IN_A_STREAM], STALL: [IN_A_STREAM], MCP_KILLED: [IN_AN_MCP_CALL] * 8 + list(PLACES)}


@dataclass(frozen=True)
class Fault:
    harm: str
    place: str
    passing: int  # it strikes when the process passes the place for this time, from 1
    share: float  # how much of the stream or the write comes first
    lasts: bool  # whether a disk stays full until the process ends


@dataclass(frozen=True)
class Call:
    tool: str
    input: dict  # in its text, {id} and {pause} are filled in when the call is made
    leaves: dict = field(default_factory=dict)  # by path, the content after a success; None for no file


class Plan:
    def __init__(self, seed):
        self._random = dice = random.Random(seed)
        self.model = dice.choice(MODELS)
        self.files = {}  # the project at the start
        self.wholes = {}  # by path, all that a file tool may leave there
        self.scripts = {}  # by agent, the calls of each reply
        self.compacts = dice.random() < 0.35
        kinds = [self._write, self._edit, self._patch, self._command, self._job, self._mcp, self._several]
        steps = [kind() for kind in dice.choices(kinds, (2, 2, 2, 3, 1, 2, 2), k=dice.randint(4, 7))]
        extras = [self._subagent] * (dice.random() < 0.35) + [self._long_read] * 4 * self.compacts
        for kind in extras:
            steps.insert(dice.randrange(len(steps)), kind())
        self.scripts["main"] = steps
        self.scripts["rival"] = [self._edit(), self._removal(), self._patch()]
        for folder in _FOLDERS:  # undo leaves a new folder that holds another session's file
            self._path("kept\n", folder)
        self.has_mcp = any(call.tool.startswith("mcp__") for step in steps for call in step)
        # Each life is one process. One more, which nothing harms, comes after these.
        self.lives = [[self._fault(life) for _ in range(dice.randint(1, 3))] for life in range(dice.randint(1, 3))]
        self.undoes_at_once = dice.random() < 0.2  # before the last life, and then takes that back
        self.resumes_by = dice.choice(("--continue", "--resume", "take_up"))
        harm = dice.choice(("SIGKILL", "SIGKILL", HOME_FULL, PROJECT_FULL))
        place = dice.choice((IN_A_FILE_WRITE, AT_A_RENAME, IN_A_LOG_APPEND))
        self.in_the_undo = [Fault(harm, place, dice.randint(1, 2), dice.random(), lasts=True)] * (dice.random() < 0.25)

    def _fault(self, life):
        dice = self._random
        harms = {harm: weight for harm, weight in HARMS.items() if self.has_mcp or harm != MCP_KILLED}
        [harm] = dice.choices(list(harms), list(harms.values()))
        place = dice.choice(_ONLY_AT.get(harm) or list(PLACES))
        passing = dice.randint(1, max(PLACES[place] // (life + 1), 1))  # a later life has less left to do
        share = dice.choice((0, 1, dice.random(), dice.random(), dice.random()))
        return Fault(harm, place, passing, share, lasts=dice.random() < 0.6)

    def _text(self, lines=0):
        lines = lines or self._random.choice((3, 3, 40, 400))
        return "".join(f"line {number} 第{self._random.getrandbits(40):x}行\n" for number in range(lines))

    def _path(self, content, folder=""):
        path = f"{folder or self._random.choice(_FOLDERS)}/file{len(self.wholes)}.txt"
        self.wholes[path] = {content}
        if content is not None:
            self.files[path] = content
        return path

    def _call(self, tool, arguments, leaves):
        for path, content in leaves.items():
            self.wholes[path].add(content)
        return Call(tool, arguments, leaves)

    def _write(self):
        if self.model == MODELS[-1]:
            return self._patch()
        old, new = self._random.choice((None, self._text())), self._text()
        path = self._path(old, "" if old else self._random.choice(("", "new/folder")))
        reads = [Call("Read", {"file_path": path})] if old else []
        return [*reads, self._call("Write", {"file_path": path, "content": new}, {path: new})]

    def _edit(self):
        if self.model == MODELS[-1]:
            return self._patch()
        path, added = self._path(old := self._text()), self._text()
        line = old.splitlines(keepends=True)[1]
        arguments = {"file_path": path, "old_string": line, "new_string": added}
        return [Call("Read", {"file_path": path}), self._call("Edit", arguments, {path: old.replace(line, added)})]

    def _patch(self):
        """It changes, adds, deletes and moves a file. A model that lacks the tool sends it through Bash."""
        old, gone, moved, new = self._text(), self._text(3), self._text(3), self._text()
        changed, added, deleted, source, target = map(self._path, (old, None, gone, moved, None))
        plus, line = "".join(f"+{one}\n" for one in new.splitlines()), old.splitlines(keepends=True)[1]
        first = moved.splitlines(keepends=True)[0]
        parts = [
            f"*** Update File: {changed}\n@@\n-{line}{plus}",
            f"*** Add File: {added}\n{plus}",
            f"*** Delete File: {deleted}\n",
            f"*** Update File: {source}\n*** Move to: {target}\n@@\n-{first}+moved\n",
        ]
        patch = f"*** Begin Patch\n{''.join(self._random.sample(parts, 4))}*** End Patch"
        self.wholes[target].add(moved)  # it is moved first, and then changed
        leaves = {changed: old.replace(line, new), added: new, deleted: None, source: None}
        leaves[target] = moved.replace(first, "moved\n")
        reads = [Call("Read", {"file_path": path}) for path in (changed, deleted, source)]
        if self.model == MODELS[-1]:
            return [*reads, self._call("apply_patch", {"input": patch}, leaves)]
        return [*reads, self._call("Bash", {"command": f"apply_patch <<'EOF'\n{patch}\nEOF"}, leaves)]

    def _command(self):
        """What commands write is under work/, where a file may be left in any state, but must be undone."""
        path = f"work/kept{len(self.files)}.txt"
        self.files[path] = self._text()
        effects = [f"echo more >> {path}", f"rm -f {path}", f"chmod 700 {path}", "mkdir -p work/{id}/a"]
        effects += ["seq 3000 > work/{id}.txt", "echo {id} >> work/journal.txt", "seq 20000"]
        before, after = self._random.sample(effects, 2)
        return [Call("Bash", {"command": f"{before}; {{pause}}; {after}"})]

    def _removal(self):
        path = self._path(self._text(3))
        return [self._call("Bash", {"command": f"{{pause}}; rm -f {path}"}, {path: None})]

    def _job(self):
        managed = {"command": "sleep 600", "run_in_background": True}
        stray = {"command": "setsid sleep 600 > /dev/null 2>&1 & {pause}"}
        stubborn = {"command": "(trap '' TERM; sleep 600) > /dev/null 2>&1 & {pause}"}
        return [Call("Bash", *self._random.choices((managed, stray, stubborn), (4, 4, 1)))]

    def _mcp(self):
        return [Call("mcp__tally__count", {"id": "{id}"}) for _ in range(self._random.randint(1, 2))]

    def _several(self):
        kinds = self._random.sample([self._write, self._edit, self._command, self._mcp], 3)
        return [call for kind in kinds for call in kind()]

    def _long_read(self):
        return [Call("Read", {"file_path": self._path(self._text(700))})]

    def _subagent(self):
        self.scripts["child"] = [self._command(), self._edit()]
        return [Call("Agent", {"description": "Do a part", "prompt": "You are <child {id}>."})]
