"""Bash's grammar. What it is not sure of, it refuses: a guess could hide a command.

tree-sitter-bash would not do. With no error, it misses the commands in "`a` `b`", "a<newline>\\b" and "${x#`a`}".
"""

import re

from treadle.policy.shell.scanner import Scanner
from treadle.policy.shell.tree import Chain, Group, Node, Redirect, Simple
from treadle.policy.shell.values import Values
from treadle.policy.shell.words import UNKNOWN, UnreadableError, Word, without_braces

LONGEST_COMMAND = 1_000_000

ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(\[.*\])?\+?=", re.DOTALL)

_ENDS_A_WORD = r"(?=[ \t\n;&|<>()]|\\\n|$)"
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|for|select|do|done|case|esac|in|function|coproc|time|\[\[|[{}!])"
    + _ENDS_A_WORD
)
_TIME_OPTIONS = re.compile(r"(?:[ \t]+(?:-p|--)(?=[ \t]))*")
_REDIRECT = re.compile(r"(?:\d+|\{\w+\})?(<<<|<<-|<<|<>|<&|<(?!\()|>>|>&|>\||>(?!\())|(&>>|&>)")
_SEPARATOR = re.compile(r";(?![;&])|&(?![&>])")
_PIPE = re.compile(r"\|&|\|(?!\|)")
_AND_OR = re.compile(r"&&|\|\|")
_CASE_END = re.compile(r";;&|;;|;&")
_PARENTHESES = re.compile(r"[ \t]*\([ \t]*\)")
_TEST_OPERATOR = re.compile(r"[()|&]|[<>](?!\()")
_OPEN_SUBSCRIPT = re.compile(r"[A-Za-z_]\w*\[[^\]]*")
_ARITHMETIC_TESTS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"}


def parse(text: str, values: Values | None = None) -> Node:
    """Raises UnreadableError."""
    if len(text) > LONGEST_COMMAND:
        raise UnreadableError(f"over {LONGEST_COMMAND:,} characters")
    if UNKNOWN in text:
        raise UnreadableError("a NUL character")
    try:
        return Parser(text, values).commands_until("")
    except RecursionError:
        raise UnreadableError("too many levels of nesting") from None


class Parser(Scanner):
    def commands_until(self, *ends: str) -> Node:
        links: list[tuple[str, Node]] = []
        self.skip_lines()
        with self.values.scope():
            while not self._is_at(ends):
                chain = self._and_or()
                self.skip_blanks()
                separator = self.match(_SEPARATOR)
                if separator and separator[0] == "&":
                    links.append((";", Group("apart", [chain])))
                else:
                    links.append((";", chain))
                    self._learn_from(chain.links[0][1])
                if not (separator or self.sees("\n") or self._is_at(ends)):
                    raise self.unexpected()
                self.skip_lines()
        if self.documents and self.at >= len(self.text):
            raise UnreadableError("a here-document with no body")
        return Chain(links)

    def _is_at(self, ends: tuple[str, ...]) -> bool:
        if self.at >= len(self.text):
            return "" in ends
        return (self._keyword() or self.text[self.at]) in ends

    def _keyword(self) -> str:
        self.skip_blanks()
        found = _KEYWORD.match(self.text, self.at)
        return found[0] if found else ""

    def _take_keyword(self, keyword: str) -> bool:
        return self._keyword() == keyword and self.take(keyword)

    def _through(self, end: str) -> Node:
        """Parse the commands up to `end`, and pass over that too."""
        node = self.commands_until(end)
        self.take(end)
        return node

    def _and_or(self) -> Chain:
        links = [(";", self._pipeline())]
        with self.values.scope():
            while self.take("&&"):
                self._learn_from(links[-1][1])
                self.skip_lines()
                links.append(("&&", self._pipeline()))
        while operator := self.match(_AND_OR):
            self.skip_lines()
            links.append((operator[0], self._pipeline()))
        return Chain(links)

    def _learn_from(self, node: Node) -> None:
        """Note the values that a command assigns. It must be sure to have run."""
        if isinstance(node, Simple) and not node.words and not node.redirects:
            for word in node.assignments:
                name, _, form = word.form.partition("=")
                if name.isidentifier() and not word.is_glob:
                    self.values.learn(name, form)

    def _pipeline(self) -> Node:
        if self._take_keyword("!"):
            return Group("maybe", [self._pipeline()])
        if self._take_keyword("time"):
            self.match(_TIME_OPTIONS)
            return self._pipeline()
        parts = [self._command()]
        while self.match(_PIPE):
            self.skip_lines()
            parts.append(self._command())
        return Group("apart", parts) if len(parts) > 1 else parts[0]

    def _command(self) -> Node:
        own = self.command = Simple()
        keyword = self._keyword()
        if keyword in ("", "time") and not self.sees("("):
            return self._simple(own)
        body = self._compound(keyword, own)
        self.command = own
        while self._redirect(own):
            pass
        return Chain([(";", own), (";", body)])

    def _simple(self, command: Simple) -> Node:
        start = self.at
        while True:
            if self._redirect(command):
                continue
            if not (word := self.word()):
                break
            assigns = ASSIGNMENT.match(word.source)
            if assigns and word.source.endswith("=") and self.take("("):
                word = self._array(word)
            if assigns and not command.words:
                command.assignments.append(word)
                self.values.may_change(assigns[1], self.at)
                command.evaluates |= bool(assigns[2])
            elif not command.words and _OPEN_SUBSCRIPT.fullmatch(word.form):  # bash reads on to the ], blanks and all
                raise UnreadableError(f"the subscript in {word.source}")
            elif self.at - len(word.source) == start and self.match(_PARENTHESES):
                return self._function(command)
            else:
                command.words += without_braces(word)
        if self.at == start:
            raise self.unexpected()
        return command

    def _array(self, name: Word) -> Word:
        items = []
        self.skip_lines()
        while not self.take(")"):
            items.append(self.needed_word())
            if items[-1].source.startswith("["):
                self.command.evaluates = True
                if "]" not in items[-1].form:
                    raise self.unexpected()
            self.skip_lines()
        return Word(name.source, name.form + " ".join([UNKNOWN, *(item.form for item in items)]))

    def _redirect(self, command: Simple) -> bool:
        self.skip_blanks()
        if not (found := self.match(_REDIRECT)):
            return False
        if self.sees("\\\n"):
            raise self.unexpected()
        operator, target = found[1] or found[2], self.needed_word()
        command.evaluates |= found[0].startswith("{")  # it assigns a variable
        if operator == "<<<":
            command.stdin = target
        elif not operator.startswith("<<"):
            command.redirects += [Redirect(operator, word) for word in without_braces(target)]
        elif re.search(r"[$`\n(]", target.source):
            raise UnreadableError(f"the delimiter {target.source}")
        else:
            self.documents.append((command, target, operator == "<<-"))
        return True

    def _compound(self, keyword: str, own: Simple) -> Node:
        if not keyword and self.take("(("):
            self.arithmetic()
            return Chain([])
        self.take(keyword or "(")
        match keyword:
            case "":
                return Group("apart", [self._through(")")])
            case "{":
                return self._through("}")
            case "if":
                return self._if()
            case "while" | "until":
                return Group("repeated", [self._through("do"), self._through("done")])
            case "for" | "select":
                return self._for(own, in_turn=keyword == "for")
            case "case":
                return self._case(own)
            case "[[":
                return self._test(own)
            case "function":
                self.needed_word()
                self.match(_PARENTHESES)
                return self._function(Simple())
        raise UnreadableError(f"the keyword {keyword}")

    def _function(self, definition: Simple) -> Node:
        definition.evaluates = True
        self.skip_lines()
        return Group("repeated", [definition, self._command()])

    def _if(self) -> Node:
        parts = [self._through("then"), self.commands_until("elif", "else", "fi")]
        while self._take_keyword("elif"):
            parts += [self._through("then"), self.commands_until("elif", "else", "fi")]
        self._take_keyword("else")
        return Group("maybe", [*parts, self._through("fi")])

    def _for(self, own: Simple, *, in_turn: bool) -> Node:
        name, items = "", []
        self.skip_blanks()
        if self.take("(("):
            self.arithmetic()
        else:
            name = self.needed_word().form
            self.values.may_change(name, self.at)
            self.skip_lines()
            if self._take_keyword("in"):
                items = [item for word in iter(self.word, None) for item in without_braces(word)]
            own.assignments.append(Word(f"{name}=", f"{name}={' '.join([UNKNOWN, *(item.form for item in items)])}"))
        self.skip_blanks()
        self.take(";")
        self.skip_lines()
        if not self._take_keyword("do"):
            raise self.unexpected()
        if not in_turn or self.documents or not self.values.can_unroll(items, len(self.text) - self.at):
            return Group("repeated", [self._through("done")])
        start, rounds = self.at, []
        for item in items:
            self.at = start
            with self.values.scope():
                self.values.learn(name, item.form)
                rounds.append(self._through("done"))
        return Group("repeated", rounds)

    def _case(self, own: Simple) -> Node:
        self.needed_word()
        self.skip_lines()
        if not self._take_keyword("in"):
            raise self.unexpected()
        parts = []
        self.skip_lines()
        while not self._take_keyword("esac"):
            self.command = own
            self.take("(")
            self.needed_word()
            self.skip_blanks()
            while self.take("|"):
                self.needed_word()
                self.skip_blanks()
            if not self.take(")"):
                raise self.unexpected()
            parts.append(self.commands_until(";", "esac"))
            if self.sees(";") and not self.match(_CASE_END):
                raise self.unexpected()
            self.skip_lines()
        return Group("maybe", parts)

    def _test(self, own: Simple) -> Node:
        depth = 0
        while True:
            start = self.at
            self.skip_lines()
            if "#" in self.text[start : self.at]:  # after =~, it starts no comment
                raise UnreadableError("a # inside [[ ]]")
            if operator := self.match(_TEST_OPERATOR):
                depth += (operator[0] == "(") - (operator[0] == ")")
            elif (word := self.needed_word()).source == "]]":
                break
            else:
                own.evaluates |= word.text in _ARITHMETIC_TESTS
        if depth:
            raise self.unexpected()
        return Chain([])
