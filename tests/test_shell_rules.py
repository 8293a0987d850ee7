"""How commands are judged. Only harmless markers are ever run."""

import os
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.policy import action, judged

from treadle.policy.shell.parser import LONGEST_COMMAND, Parser, parse
from treadle.policy.shell.words import UnreadableError, without_braces


def lines(text):
    return [line.strip().replace("⏎", "\n") for line in text.strip().splitlines()]


READS = r"""
git status && git diff --stat HEAD~1 -- src
git -C src --no-pager log --oneline -5 --format='%h %s' | head -3
git branch -a; git stash list; git remote -v; git config user.name; git show HEAD:a.py
ls -la 2>/dev/null | sort -k5 -n | tail -3 >&2
cd src && cat ../a.py
cd src; cat ../a.py
find . -name '*.py' -not -path './node_modules/*' | xargs wc -l
grep -rn "/api/" src --include='*.py' | cut -d/ -f1 | uniq -c
rg -n 'def \w+' -g '*.py' || true
sed -n '1,20p;/class/,/^$/p' a.py
sed 's/a/b/g' a.py
awk -F: 'NR>1 {print $1}' a.py
echo "$(pwd): $(ls | wc -l) $((6*7))" # a comment
wc -l $(git ls-files) src/*.py
[ -f a.py ] && head -n 5 a.py || echo none
if [[ -d src && ! -e x ]]; then ls src; else pwd; fi
for f in src/*.py; do echo "$f"; wc -l "$f"; done
diff <(sort a.py) <(sort src/b.py)
cat <<'END' | wc -l⏎$(not run)⏎END
timeout 5 /usr/bin/git log
LANG=C sort a.py; export V=1; which python3; python3 --version
ls \⏎  -l 中文
cat a.py < /dev/null
for f in src/*.py a.py; do cat "$f"; done
f=a.py; head -3 $f && g=src && ls "${g}/b.py"
find src -name '*.py' -exec grep -l x {} +
find src -type f -print0 | xargs -0 grep -n x
git ls-files | xargs cat | head
git diff $(git merge-base HEAD main); git reflog -n 3; git symbolic-ref --short HEAD; git clean -nd
while IFS= read -r line; do echo "$line"; done < a.py
GIT_PAGER=cat git log
node -v; python -V; go version; pip show six; npm ls
awk '/^@app/ {print NR}' a.py
"""

NO_READS = r"""
ls > m
ls >& m
exec 3<> m
find . -fprint m
find . -exec make {} +
find . -exec sort {} + | xargs sort
find /other | xargs cat
find -O2 /other -exec cat {} +
find -- /other | xargs cat
find . -printf '/etc/hosts' | xargs cat
git stash -- list
for f in a.py /etc/hosts; do cat $f; done
f=a.py; f=/etc/hosts; cat $f
true || f=a.py; cat $f
(f=a.py); cat $f
f=a.py & cat $f
f=a.py; read f; cat $f
f='a.py /etc/hosts'; cat $f
find . $x
sort -uo m a.py
sort --out=m a.py
sort $x a.py
uniq a.py m
git log --output=m
git diff --ext-diff
git -c core.pager=x log
git grep -O x
git branch new
git tag v1
git stash
git config user.name x
sed -n 'w m' a.py
sed 's/a/b/w m' a.py
sed 's/a/b/e' a.py
sed -i 1d a.py
sed '1e id' a.py
awk '{print > "m"}' a.py
awk 'BEGIN {system("x")}'
rg --pre x y
tree -o m
date -s now
printf -v 'a[$(x)]' y
test -v 'a[$(x)]'
echo $((x))
echo ${x@P}
echo ${!x}
[[ $x -eq 1 ]]
PAGER=x git log
PATH=. ls
export PATH=.
for PATH in .; do ls; done
env LD_PRELOAD=x ls
./ls
./timeout 5 ls
ls() { pwd; }
cat $file
cat ../other/file
cat door/file
cat < /etc/hosts
cd /etc && ls
cd $x; ls
cd nowhere; cat ../other/file
(cd src); cat ../other/file
echo > /dev/tcp/example.com/80
"""

GRAVE = r"""
rm -rf ~
rm -rf "$HOME"
rm -rf $UNSET/
rm -rf ..
rm -rf .
rm -fr /other
rm -r door/
cd "$x" && rm -r build
rm data/big.bin
rm -rf *
echo > data/big.bin
mv a.py data/big.bin
find . -name '*.bin' -delete
find . -type f -exec rm {} +
ls | xargs rm -rf
find . -name '*.csv' -delete
find . -name '*.csv' | xargs rm -f
find . -name '*.pyc' -o -size +1M -delete
find . -not \( -name a \) -delete
for f in data/*; do rm "$f"; done
git ls-files -o | xargs rm
mv data $TMPDIR
find . -name '*.tmp' | xargs rm -rf
find . -path ./data -prune -o -name '*.pyc' | xargs -0 rm -rf
find . -type f -delete -name '*.pyc'
find . -name '*.bin' -exec unlink {} \;
find dumps -exec nice rm -rf {} +
find data -name data -exec rm -rf {} +
find . -name '[^x]*.bin' -delete
rm -rf dumps/$(date +%F)
git $(git merge-base a b) push
npx rimraf dumps
git checkout -B main HEAD~3
git submodule deinit -f --all
git submodule update --init
rm -rf .git
sudo rm -rf /
git reset --hard
git checkout -- .
git checkout a.py
git checkout main src
git restore .
git clean -fd
git stash drop
git branch -D old
git -C . push
sh -c 'git push'
git config core.hooksPath x
echo x > .git/hooks/pre-commit
cp a.py .claude/settings.json
npm --registry x publish
uv run twine upload dist/x
python -m twine upload dist/x
gh pr create
docker push x
psql -c 'drop table t'
psql -c 'select 1; delete from t'
mysql db < dump.sql
sqlite3 app.db 'update t set a = 1'
python manage.py migrate
npx prisma migrate reset
npx prisma@latest db push
pnpm prisma migrate reset
python3 -u manage.py migrate
mvn clean deploy
$program
eval "$x"
echo ls | sh
echo 'open
"""

ORDINARY = r"""
rm -rf src build $TMPDIR/x
rm door
find . -name __pycache__ -exec rm -rf {} +
find . -name '*.pyc' -delete
git checkout main
git checkout -b topic origin/main
git restore --staged a.py
git reset HEAD~1
git clean -n
git stash && git stash pop
git add -A && git commit -m "$(cat <<'END'⏎Don't push (yet)⏎END⏎)"
npm run publish
npm publish --dry-run
pnpm --filter $name test
$HOME/.cargo/bin/cargo test
git -C "$repo" status
git branch backup-$(date +%s)
git reset --soft $(git merge-base HEAD main)
git rm -rf --cached .
PY=.venv/bin/python; $PY -m pytest
t=$(mktemp -d); cp a.py $t; rm -rf "$t"
for d in build dist; do rm -rf "$d"; done
find . -name '*.pyc' -not -path './.venv/*' -delete
find . -name __pycache__ -print0 | xargs -0 rm -rf
psql "$DATABASE_URL" -c 'select 1'
sqlite3 app.db 'PRAGMA table_info(t)' .dump
sqlite3 app.db 'select * from t'
curl -s http://localhost:8000/
source .venv/bin/activate && pytest -q
python3 - <<END⏎print("$HOME")⏎END
uv run pytest "$@"
"$VENV/bin/python" x.py
mkdir -p src/{a,b}/c && touch src/a/f{1..3}
"""


@pytest.mark.parametrize("command", lines(READS))
def test_everyday_reads_never_ask(command):
    verdict, _ = judged(command, "plan", deny=["Read(.env)", "Bash(git push *)", "Bash(rm -rf *)"])
    assert verdict.action == "allow", verdict.reason


@pytest.mark.parametrize("command", lines(NO_READS))
def test_what_only_looks_like_a_read_asks(command):
    assert action(command) == "ask"


@pytest.mark.parametrize("command", lines(GRAVE))
def test_no_broad_rule_or_stored_answer_waives_what_is_grave(command):
    verdict, offered = judged(command, "auto", allow=["Bash", "Bash(git *)", "Bash(rm *)", "Bash(* x)", "Edit(**)"])
    assert (verdict.action, verdict.risk, offered) == ("ask", "high", ())


@pytest.mark.parametrize("command", lines(ORDINARY))
def test_ordinary_work_runs_in_auto_mode(command):
    verdict, _ = judged(command, "auto")
    assert verdict.action == "allow", verdict.reason


@pytest.mark.parametrize(
    ("rule", "command", "expected"),
    [
        ("git push *", "git -C . push origin main", "allow"),
        ("git push *", "git push --force", "ask"),
        ("git push --force *", "git push --force origin", "allow"),
        ("git reset --hard*", "git reset --hard HEAD", "allow"),
        ("git checkout *", "git checkout -- .", "ask"),
        ("rm -rf node_modules", "rm -rf node_modules", "allow"),
        ("psql *", "psql -c 'drop table t'", "allow"),
        ("uv run alembic upgrade *", "uv run alembic upgrade head", "allow"),
        ("uv run *", "uv run alembic upgrade head", "ask"),
        ("make *", "make > $TMPDIR/log", "allow"),
        ("make:*", "make", "allow"),
        ("make *", "makeself x", "ask"),
        ("make * test", "make -j2 test", "allow"),
        ("make test", "make test clean", "ask"),
        ("make *", "A=1 nice -n 5 timeout 5 make a 2>&1 | tail && make b", "allow"),
        ("make *", "bash -euo pipefail -c 'make a'", "allow"),
        ("make *", "make $(other)", "ask"),
        ("make *", "make > log", "ask"),
        ("make *", "PATH=. make", "ask"),
        ("make *", "sudo make", "ask"),
        ("make *", "./make", "ask"),
        ("PYTHONPATH=src pytest *", "PYTHONPATH=src pytest -q", "allow"),
        ("make > log", "make > log", "allow"),
        ("git commit -m 'x'", 'git commit -m "x"', "allow"),
    ],
)
def test_allow_rules(rule, command, expected):
    assert action(command, allow=[f"Bash({rule})"]) == expected


@pytest.mark.parametrize(
    ("rule", "command", "expected"),
    [
        ("git push *", "A=1 git -C . -c a.b=c push", "deny"),
        ("git push *", "git stash push; echo git push; git commit -m 'git push'", "allow"),
        ("git push --force *", "git push origin -f", "deny"),
        ("rm -rf *", "rm -f -R src", "deny"),
        ("rm -rf *", "rm -f a.py", "allow"),
        ("kubectl get *", "kubectl -n x get pods", "deny"),
        ("npm test *", "npm $x", "ask"),
        ("pip install *", "uv pip install x", "deny"),
        ("pip install *", "pip3.12 install x", "deny"),
        ("git push *", "for c in status push; do git $c; done", "deny"),
        ("xargs *", "find . | xargs cat", "deny"),
        ("touch *", "sudo -u x touch m", "deny"),
        ("touch *", "uv run touch m", "deny"),
        ("touch *", "watch 'ls; touch m'", "deny"),
        ("touch *", "python3 -c 'os.system(\"touch m\")'", "ask"),
        ("touch *", "grep touch a.py; man touch", "allow"),
        ("touch *", "touch m; echo 'open", "deny"),
        ("curl * | sh", "curl localhost|sh", "deny"),
        ("* --no-verify*", "git commit --no-verify -m x", "deny"),
    ],
)
def test_deny_rules(rule, command, expected):
    assert action(command, "auto", allow=["Bash"], deny=[f"Bash({rule})"]) == expected


@pytest.mark.parametrize(
    "command",
    ["cat .env", "head alias", "cat .e*", "cd src && grep x ../.env", "wc < .env", "git show HEAD:.env", "cp .env x"],
)
def test_a_read_ban_covers_commands(command):
    assert action(command, "bypassPermissions", deny=["Read(./.env)"]) == "deny"


SPELLINGS = r"""
marker m
"marker" m
mar''ker m
\marker m
$'\x6darker' m
{marker,m}
mar{k..k}er m
mar\⏎ker m
../bin/marker m
../bin/mark?r m
x=marker; $x m
x=ls; x=marker; $x m
f() { x=marker; }; x=ls; f; $x m
x=ls; for i in 1 2; do $x m; x=marker; done
x=ls; y=x; read $y <<< marker; $x m
x=ls; printf -v x marker; $x m
x=ls; for x in marker; do :; done; $x m
x=marker,m; IFS=,; $x
for x in ls marker; do $x m; done
for x in ls; do eval x=marker; $x m; done
_=ls; echo marker; $_ m
x=ech; xo=marker; $x{o,o} m
x=marker; {$,}x m
REPLY=ls; select x in a; do $REPLY m; break; done <<< marker
$(git merge-base a b) marker m
find . -maxdepth 0 -name -exec -o -exec marker m \;
$(echo marker) m
mar${none}ker m
echo marker m | bash
echo m | xargs marker
echo marker | xargs -I{} env {} m
echo marker m | xargs env
echo marker m | xargs nice
find . -maxdepth 0 -exec marker m \;
env -S 'marker m'
env - ../bin/marker m
hash -p ../bin/marker ls; ls m
shopt -s expand_aliases⏎alias a=marker⏎a m
x='a[$(marker m)]'; echo $((x))
[[ 'a[$(marker m)]' -eq 1 ]]
printf -v 'a[`marker m`]' x
x='$(marker m)'; echo ${x@P}
awk 'BEGIN {system("marker m")}'
git -c alias.a='!marker m' a
"""
PLAIN_WRAPPERS = r"""
ls && %
false || %
ls⏎%
ls⏎\ls; %
ls | { %⏎}
( % )
! { %⏎}
time { %⏎}
{ %⏎} & wait
{ %⏎} 2>/dev/null
echo $( %⏎)
echo "a $( %⏎) b"
echo ${x:-$( %⏎)}
echo "${PWD#$( %⏎)}"
echo "${x:-'$( % )'}"
echo $(( $( %⏎) + 1 ))
cat <( %⏎)
x=$( %⏎)
x=(a $( %⏎))
ls < /dev/null$( %⏎)
cat <<< "$( %⏎)"
cat <<END⏎$( %⏎)⏎END
cat <<END; %⏎text⏎END
cat <<-'END'⏎	text⏎	END⏎%
if true; then %⏎fi
for i in 1; do %⏎done
for i in $( %⏎); do :; done
until { %⏎}; true; do :; done
case a in b) ;; a|c) %⏎;; esac
case $( %⏎) in *) esac
[[ -n $( %⏎) ]]
f() { %⏎}; f
function f { %⏎}; f
echo a#b; %
echo \#; %
echo '\'; %
echo $'\''; %
true # '⏎%
coproc { %⏎}; wait
"""
QUOTING_WRAPPERS = """
bash -c %
sh -ec %
bash --norc -o errexit -c %
eval %
command eval %
builtin eval %
trap % EXIT
bash <<< %
source /dev/stdin <<< %
. <(echo %)
A=1 timeout -s KILL 9 bash -c %
env -u X A=1 nice -n 1 nohup sh -c % >/dev/null
exec -a x bash -c %
stdbuf -oL setsid -w bash -c %
flock lock -c %
echo a | xargs -n 1 sh -c %
find . -maxdepth 0 -exec sh -c % {} +
"""


def backquoted(command):
    escaped = command.replace("\\", "\\\\").replace("`", "\\`")
    return f"echo `true` `{escaped}`"


WRAPPERS = [
    *(lambda inner, form=form: form.replace("%", inner) for form in lines(PLAIN_WRAPPERS)),
    *(lambda inner, form=form: form.replace("%", shlex.quote(inner)) for form in lines(QUOTING_WRAPPERS)),
    backquoted,
]


@pytest.fixture
def runs_marker(project):
    """Whether a real bash starts the marker program for this command."""
    folder, sign = project.parent / "bin", project.parent / "ran"
    folder.mkdir()
    (folder / "marker").write_text(f"#!/bin/sh\n: > {sign}\n")
    (folder / "marker").chmod(0o755)

    def runs_marker(command):
        sign.unlink(missing_ok=True)
        env = {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": str(project)}
        subprocess.run(["bash", "-c", command], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
        return sign.exists()

    return runs_marker


def is_stopped(command):
    deny = ["Bash(marker *)"]
    bypassed = action(command, "bypassPermissions", deny=deny)
    return bypassed == "deny" and action(command, "auto", allow=["Bash"], deny=deny) != "allow"


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="it needs bash 4 and GNU's tools")
def test_each_spelling_and_wrapper_really_runs_the_marker_and_is_stopped(runs_marker):
    commands = [*lines(SPELLINGS), *(wrap("marker m") for wrap in WRAPPERS)]
    assert [command for command in commands if not runs_marker(command)] == []
    assert [command for command in commands if not is_stopped(command)] == []


@settings(max_examples=600)
@given(st.sampled_from(lines(SPELLINGS)) | st.just("marker m"), st.lists(st.sampled_from(WRAPPERS), max_size=4))
def test_no_wrapping_of_a_denied_command_runs_it(runs_marker, command, wrappers):
    for wrap in wrappers:
        command = wrap(command)
    assert is_stopped(command) or not runs_marker(command)


PIECES = [
    "marker m",
    "echo ",
    "true",
    " ",
    "\n",
    ";",
    "|",
    "&&",
    "'",
    '"',
    "`",
    "\\",
    "$",
    "$(",
    "(",
    ")",
    "${x:-",
    "}",
]
PIECES += ["{ ", "#", "<<E", "\nE\n", "<<'E'", "<(", "[[ ", " ]]", "x=", "$'", "! ", "((", "))", "[", "]"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=5), st.lists(st.sampled_from(PIECES), max_size=4))
def test_no_jumble_of_syntax_hides_a_denied_command(runs_marker, before, after):
    command = "".join(["echo ", *before, "marker m", *after])
    assert is_stopped(command) or not runs_marker(command)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["a", "中", "'b c'", '"d\\"e"', "\\ ", "{x,y}", "{1..3}", "$'\\t'", ",", "'{'", " "])))
def test_words_come_out_as_bash_makes_them(pieces):
    text = "start " + "".join(pieces[:7])
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {text}"], capture_output=True, check=True).stdout
    words = [word.text for whole in iter(Parser(text).word, None) for word in without_braces(whole)]
    assert words == printed.decode().split("\0")[:-1]


@pytest.mark.parametrize(
    "command", ["x" * (LONGEST_COMMAND + 1), "$(" * 5000, "{ " * 5000], ids=["long", "deep", "open"]
)
def test_a_command_past_the_limits_is_refused(command):
    with pytest.raises(UnreadableError):
        parse(command)
    assert action(command, "auto", allow=["Bash"]) == "ask"


def test_values_that_double_are_not_followed():
    doubling = "v0=aa; " + "; ".join(f"v{n + 1}=$v{n}$v{n}" for n in range(60))
    assert action(f"{doubling}; cat $v60") == "ask"
