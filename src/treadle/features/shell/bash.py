"""Each command gets a fresh bash, which takes over the folder and variables of the one before.

So `exit`, `set -e` or a timeout can never break the shell for later commands.
"""

import os
import re
import string
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from treadle.core.errors import ToolError
from treadle.core.protocols import Host, Process, Sink

_REPORT_FD = 62
# Unless it is given names, macOS's bash 3 lists variables in another form. Listing the names is slow.
_INITIALS = string.ascii_letters + "_" if sys.platform == "darwin" else ""
_EVERY_NAME = " ".join(f'"${{!{letter}@}}"' for letter in _INITIALS)
# Reads the last command's variables and this command from stdin, runs it, and reports the folder and variables.
# All on one line, so that line numbers in errors are the command's own.
_WRAPPER = " ".join(
    (
        "__treadle_report() { set +eux; [[ $__treadle_reported ]] && return; __treadle_reported=1;",
        rf"""{{ printf '%s\0' "$PWD"; declare -p {_EVERY_NAME}; printf '\0'; }} >&{_REPORT_FD}; }};""",
        "IFS= read -r -d '' __treadle_state; IFS= read -r -d '' __treadle_command; exec </dev/null;",
        """eval "$__treadle_state" 2>/dev/null; trap '{ __treadle_report; } 2>/dev/null' EXIT;""",
        """unset __treadle_state; eval "$__treadle_command";""",
        # The command may have set an EXIT trap of its own.
        """{ __treadle_status=$?; __treadle_report; } 2>/dev/null; exit "$__treadle_status";""",
    )
)
_DECLARATION = re.compile(
    rb"""declare -(\S+) (\w+)(?>"(?>[^"\\]+|\\.)*+"|\$'(?>[^'\\]+|\\.)*+'|[^\n])*+\n""", re.DOTALL
)
_BASH_OWN = re.compile(
    rb"_|__treadle_\w+|BASH(PID|OPTS|_(?!ENV)\w+)?|COMP_WORDBREAKS|DIRSTACK|EPOCH\w+|FUNCNAME|GROUPS|HISTCMD|HOSTNAME|HOSTTYPE"
    rb"|IFS|LINENO|MACHTYPE|OPTERR|OPTIND|OSTYPE|PIPESTATUS|PS4|PWD|S?RANDOM|SECONDS|SHLVL"
)
_NEVER_WAIT = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",
    "TERM": "dumb",
}


class BashSession:
    """The folder and variables that pass from one command to the next.

    Commands inside and outside the sandbox share the folder, but not the variables: PATH alone could carry code out.
    """

    def __init__(self, host: Host) -> None:
        self.folder = host.root
        self.changed_variables: tuple[str, ...] = ()
        self._host = host
        self._variables: dict[bool, bytes] = {}  # by whether they are the sandbox's
        program = host.which("bash")
        if program is None:
            raise ToolError("bash is not installed, so no command can run. Tell the user.")
        self._program = program

    @property
    def has_lost_folder(self) -> bool:
        return not self._host.stat(self._host.resolve(self.folder))

    def leave_lost_folder(self) -> Path | None:
        """Go back to the project if the current folder is gone, and return the folder that was."""
        if not self.has_lost_folder:
            return None
        lost, self.folder = self.folder, self._host.root
        return lost

    async def start(self, command: str, stdout: Sink, stderr: Sink, report: Sink, *, sandboxed: bool) -> Process:
        if "\0" in command:
            raise ToolError(r"A command cannot hold a NUL character. Use printf '\0'.")
        env = self._first_variables(sandboxed)
        if sandboxed in self._variables:  # bash carries over only the names that it can spell
            env = {name: value for name, value in env.items() if not name.isidentifier()}
        return await self._host.spawn(
            [self._program, "--norc", "-c", _WRAPPER, "bash"],
            cwd=self.folder if sandboxed else self._host.resolve(self.folder),
            env={**env, "PWD": str(self.folder)},
            outputs={1: stdout, 2: stderr, _REPORT_FD: report},
            stdin=b"%s\0%s\0" % (self._variables.get(sandboxed, b""), command.encode()),
            sandboxed=sandboxed,
        )

    def carry_over(self, report: bytes, *, sandboxed: bool) -> bool:
        """Keep the folder and variables that a command reported. False if it made no report, as after a kill."""
        parts = report.split(b"\0")
        if len(parts) < 3:
            return False
        folder, declarations = parts[:2]
        if folder.startswith(b"/"):
            self.folder = Path(os.fsdecode(folder))
        kept = [match for match in _DECLARATION.finditer(declarations) if _is_kept(match[1], match[2])]
        variables = b"".join(map(_without_conversions, kept))
        if variables != self._variables.get(sandboxed):
            self._variables[sandboxed] = variables
            first = self._first_variables(sandboxed)
            lines = ((match[2].decode(), os.fsdecode(match[0])) for match in kept)
            changed = (name for name, line in lines if not line.endswith(f' {name}="{first.get(name)}"\n'))
            self.changed_variables = tuple(sorted({*self.changed_variables, *changed} - {"OLDPWD", "SHELL"}))
        return True

    def _first_variables(self, sandboxed: bool) -> Mapping[str, str]:
        return {**(self._host.sandbox_env if sandboxed else self._host.env), **_NEVER_WAIT}


@lru_cache(maxsize=1_024)
def _is_kept(attributes: bytes, name: bytes) -> bool:
    """A later command must mean what it says. So no variable stays read-only, a reference, or self-converting."""
    return not (b"r" in attributes or b"n" in attributes or _BASH_OWN.fullmatch(name))


def _without_conversions(declaration: re.Match[bytes]) -> bytes:
    attributes = declaration[1].translate(None, b"cilu") or b"-"
    return declaration[0].replace(b"-" + declaration[1], b"-" + attributes, 1)
