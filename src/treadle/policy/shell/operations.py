"""Commands whose effects leave this machine, where no checkpoint can take them back."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from treadle.policy.findings import Kind
from treadle.policy.shell.arguments import Arguments
from treadle.policy.shell.patterns import Pattern
from treadle.policy.shell.words import UNKNOWN, Word, without_braces

_PUBLISHING = """
{npm,pnpm,yarn,bun} {publish,unpublish,deprecate}; yarn npm publish; {lerna,changeset,vsce,deno} publish
{uv,poetry,flit,hatch,pdm,maturin} publish; twine upload; cargo {publish,yank}; gem {push,yank}; dotnet nuget push
{mvn,mvnw} {deploy,* deploy}; {gradle,gradlew} {publish,* publish}; semantic-release; mkdocs gh-deploy
{npm,pnpm,yarn,bun} run deploy; {docker,podman,helm} push; docker {image,compose,manifest} push
docker {build,buildx} --push; {hg,jj} push; jj git push; svn {commit,ci}; git {send-email,send-pack}
git {subtree,lfs} push; {hf,huggingface-cli} upload
gh {pr,issue} {create,merge,close,comment,edit,review,delete}; gh {release,repo,gist} {create,delete,edit,upload}
gh workflow run; gh secret {set,delete}; gh api {-X,--method,-f,-F,--field,--input}
glab {mr,issue,release} {create,merge}
kubectl {apply,create,delete,replace,patch,scale,drain}; helm {install,upgrade,uninstall,rollback}
{terraform,tofu} {apply,destroy}; pulumi {up,destroy}; aws s3 {cp,mv,rm,rb,sync}
{vercel,netlify,fly,flyctl,wrangler,firebase,serverless,cdk} deploy; vercel --prod; gcloud {app,run,functions} deploy
"""
_MIGRATING = """
{dropdb,createdb,pg_restore,mysqladmin,mongorestore,mongoimport}; alembic {upgrade,downgrade}; flyway {migrate,clean}
prisma migrate {dev,deploy,reset}; prisma db {push,execute,seed}; drizzle-kit {push,migrate}
diesel migration {run,revert}
{rails,rake} db:{migrate,drop,reset,rollback,seed,setup,schema:load}; {django-admin,manage.py} {migrate,flush,loaddata}
artisan {migrate,migrate:fresh,migrate:reset,db:wipe}; flask db {upgrade,downgrade}; supabase db {reset,push}
knex migrate:{latest,up,down,rollback}; sqlx migrate {run,revert}; {sequelize,sequelize-cli} db:{migrate,drop}
docker volume {rm,prune}; docker compose down {-v,--volumes}; docker-compose down {-v,--volumes}
"""
DATABASE_CLIENTS = frozenset({"psql", "mysql", "mariadb", "sqlite3", "duckdb", "redis-cli", "mongosh", "mongo"})
_READING_QUERY = re.compile(
    r"\s*(select|show|explain|describe|desc|with|\\d\w*\+?|\\l|\.(tables|schema|indexes|dump|headers|mode)"
    r"|pragma\s+\w+_(x?info|list|check))(?!\w)",
    re.I,
)
_WRITING_WORD = re.compile(
    r"\b(insert|update|delete|drop|alter|create|truncate|merge|grant|into|call|copy|setval|writefile)\b|\0|\n\s*[.\\]",
    re.I,
)
_REDIS_READS = re.compile(r"m?get|h(get\w*|keys|len)|keys|scan|ping|info|ttl|type|exists|dbsize|lrange|smembers", re.I)
_FETCHERS = frozenset({"curl", "wget", "http", "https", "xh", "aria2c"})
_REMOTE_SHELLS = frozenset({"ssh", "scp", "sftp", "nc", "ncat", "telnet", "ftp"})


def _table(text: str) -> dict[str, list[str]]:
    """Each operation's words, by its program."""
    table: dict[str, list[str]] = {}
    for entry in re.split(r"[;\n]", text.strip()):
        for word in without_braces(Word(entry, entry.strip())):
            table.setdefault(word.text.split()[0], []).append(word.text)
    return table


_OPERATIONS = ((Kind.PUBLISHES, _table(_PUBLISHING)), (Kind.DATABASE, _table(_MIGRATING)))


def danger_of(words: Sequence[Word], stdin: Word | None) -> tuple[Kind, str] | None:
    """What it risks, and the words that a rule must hold to name that."""
    program = words[0].text.rpartition("/")[2]
    if re.fullmatch(r"python[\d.]*|php", program):
        arguments = Arguments(words[1:], "-c -m -r -W -X", options_first=True)
        return danger_of(arguments.operands, stdin) if arguments.operands and not arguments.has("-c -m -r") else None
    if program in DATABASE_CLIENTS:
        return None if _only_queries(program, words[1:], stdin) else (Kind.DATABASE, program)
    if any(word.text in ("--dry-run", "--help") for word in words):
        return None
    for kind, table in _OPERATIONS:
        for operation in table.get(program, ()):
            if Pattern.of(f"{operation} *").restricts([Word.of(program), *words[1:]]) == "surely":
                return kind, operation.replace(" *", "")
    return None


def hosts_of(program: str, rest: Sequence[Word]) -> list[str]:
    """The hosts that a well-known client is told to reach. An empty name is one that cannot be told."""
    texts = [word.text for word in rest]
    if program in _REMOTE_SHELLS:
        return [] if {"localhost", "127.0.0.1", "-l"}.intersection(texts) else [""]
    if program not in _FETCHERS and not (program == "git" and {"clone", "fetch", "pull", "ls-remote"} & set(texts[:3])):
        return []
    hosts = []
    for text in texts:
        if re.match(r"(https?|ftp|ssh|git)://", text):
            try:
                host = urlsplit(text).hostname or ""
            except ValueError:
                host = ""
            hosts.append("" if UNKNOWN in host else host)
    return [host for host in hosts if host not in ("localhost", "127.0.0.1", "::1", "0.0.0.0")]


def _only_queries(program: str, rest: Sequence[Word], stdin: Word | None) -> bool:
    arguments = Arguments(rest, "-c -e -h -p -U -u -d -n --command --execute")
    if arguments.has("--version --help") or (program == "psql" and arguments.has("-l")):
        return True
    if program == "redis-cli":
        return bool(arguments.operands and _REDIS_READS.fullmatch(arguments.operands[0].text))
    if program in ("sqlite3", "duckdb"):
        operands = [word for word in rest if not word.text.startswith("-")]
        if operands and operands[0].text == ":memory:":
            return True
        queries = operands[1:]
    else:
        queries = [] if arguments.has("-f --file") else arguments.values("-c -e --command --execute")
    text = ";".join(word.text for word in (*queries, *filter(None, [stdin])))
    statements = [statement for statement in text.split(";") if statement.strip()]
    return bool(statements) and all(map(_READING_QUERY.match, statements)) and not _WRITING_WORD.search(text)
