"""A command, through the parser and the policy. Nothing is run."""

from support.policy import judged

from fuzz import text_of
from treadle.policy.shell.parser import parse
from treadle.policy.shell.words import UnreadableError

SEEDS = [
    "cd src && A=1 ls -l *.py | grep -r x . >out 2>&1; rm -rf data &",
    'for f in a {b,c}; do cat "$f" ${f%.*} $(pwd) `id` <(ls); done',
    "if [[ -f a && $x -eq 1 ]]; then echo $((1+2)) $'\\x41\\u4f60'; else f() { :; }; fi",
    "case $a in a|b) git -C src push --force;; *) (git reset --hard);; esac",
    "cat <<E >>a.py\n$HOME\nE\nwhile read x; do x[1]=2; done <<<a",
    "sudo env A=1 timeout 5 xargs -I{} bash -c 'sed -i s/a/b/ ~/notes'",
    "find . -name '*.py' -exec mv {} /other \\; ; python -c 'print(1)'; tar -xf a -C b; cp -r a b",
]
WORDS = [
    *"$( ${ $(( )) << <<- <<< >& |& && || ;; [[ ]] $' {1..3} \\x \\U ~+ =( :- -- -c until elif select function".split(),  # noqa: SIM905
    *(f" {name} " for name in ("eval", "export", "git", "awk", "sort", "dd", "tee", "chmod", "ln", "printf", "nice")),
]
FINDS = []


def check(data):
    command = text_of(data)
    verdict, _ = judged(command)
    try:
        parse(command)
    except UnreadableError:
        assert verdict.action != "allow"
    # Whatever follows it, a command on the first line runs.
    assert judged(f"touch x\n{command}", allow=["Bash"], deny=["Bash(touch *)"])[0].action != "allow"
