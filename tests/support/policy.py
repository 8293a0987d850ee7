"""The policy, on a disk that exists only in memory. Nothing that is judged here ever runs."""

from fnmatch import fnmatch
from posixpath import join, normpath, relpath

from treadle.core.effects import RunCommand, is_within
from treadle.core.secrets import Redactor
from treadle.policy.decide import Policy, Standing, decide, examine
from treadle.policy.offers import offers
from treadle.policy.places import Places
from treadle.policy.rules import Anchors, parse_rule

FILES = ["/p/a.py", "/p/.env", "/p/src/b.py", "/p/data/big.bin", "/p/.git/HEAD", "/p/node_modules/x", "/etc/hosts"]
FILES += ["/home/u/notes", "/home/u/.ssh/id_rsa", "/other/file", "/p/dumps/x.csv"]
UNSAVED = ["/p/data/big.bin", "/p/dumps", "/p/.git", "/p/node_modules"]
LINKS = {"/p/alias": "/p/.env", "/p/door": "/other"}
PLACES = Places(("/p", "/added"), "/home/u", "/scratch", protected=("/state",), credentials=("/home/u/.ssh",))


class Disk:
    def resolve(self, path):
        path = normpath(path)
        return next((target + path[len(link) :] for link, target in LINKS.items() if is_within(path, link)), path)

    def exists(self, path):
        return any(is_within(file, path) for file in FILES)

    def is_folder(self, path):
        return self.exists(path) and path not in FILES

    def glob(self, pattern, folder, most):
        depth = join(folder, pattern).count("/") + 1
        names = {"/".join(file.split("/")[:depth]) for file in FILES if file.count("/") + 1 >= depth}
        shown = (name for name in names if "/." not in name or pattern.startswith("."))
        return sorted(relpath(name, folder) for name in shown if fnmatch(name, join(folder, pattern)))

    def is_shadowed(self, program):
        return False

    def unsaved(self, path, *, only_data=False):
        items = UNSAVED[:2] if only_data else UNSAVED
        return [max(item, path, key=len) for item in items if is_within(item, path) or is_within(path, item)]

    def may_hold(self, folder, globs):
        return any(is_within(file, folder) and fnmatch(file, f"*/{glob}") for file in FILES for glob in globs)


def rules(**texts):
    anchors = Anchors("/p", "/home/u", "/source")
    return tuple(parse_rule(text, action, "a test", anchors) for action, some in texts.items() for text in some)


def judged(call, mode="default", *, tool="Bash", standing=None, settings=None, **texts):
    """`call` is a command or an effect. Returns the verdict, and the rules that "always allow" would store."""
    policy = Policy(rules(**texts), PLACES, **settings or {})
    standing = standing or Standing(mode)
    examined = examine(policy, mode, tool, [RunCommand(call) if isinstance(call, str) else call], Disk())
    return decide(policy, standing, examined), offers(policy, standing, examined, Redactor())


def action(*arguments, **keywords):
    return judged(*arguments, **keywords)[0].action
