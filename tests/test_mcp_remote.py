"""Headers, failures and logins of remote servers."""

import stat
import threading

import pytest
from support.mcp_servers import BROWSER, Driver, RemoteServer, config
from support.processes import start_treadle, treadle

from treadle import TreadleError
from treadle.core.events import Warned
from treadle.testing import call

pytestmark = pytest.mark.anyio

WHOAMI = call("mcp__s__whoami")


@pytest.fixture
def remote():
    with RemoteServer() as server:
        yield server
        server.events.put(None)


@pytest.fixture
def guarded(remote, monkeypatch):
    monkeypatch.setenv("BROWSER", BROWSER)
    monkeypatch.setattr("webbrowser._tryorder", None)  # which is read once
    remote.wants_login = True
    return remote


async def test_headers_are_sent_and_their_secrets_redacted(remote, monkeypatch):
    monkeypatch.setenv("MINE", "0123456789abcdef")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")  # not for loopback
    helper = """printf '{"X-Server": "%s"}' "$CLAUDE_CODE_MCP_SERVER_NAME" """
    headers = {"Authorization": "Bearer ${MINE}", "X-Team": "${TEAM:-red}"}
    async with Driver(remote.entry | {"headers": headers, "headersHelper": helper}) as driver:
        assert "You are Bearer [redacted]" in (await driver.use(WHOAMI)).text
    sent = [remote.calls[0][name] for name in ("Authorization", "X-Team", "X-Server")]
    assert sent == ["Bearer 0123456789abcdef", "red", "s"]


async def test_a_proxy_is_used(remote, monkeypatch):
    monkeypatch.setenv("http_proxy", remote.url)
    monkeypatch.setenv("no_proxy", "")
    async with Driver({"type": "http", "url": "http://mcp.invalid/mcp"}) as driver:
        assert not (await driver.use(WHOAMI)).is_error
    assert remote.calls[0]["Host"] == "mcp.invalid"


@pytest.mark.parametrize(
    ("status", "more", "cause"),
    [
        (503, {}, "HTTP 503 Service Unavailable"),
        (404, {}, "HTTP 404"),
        (401, {"headers": {"Authorization": "Bearer ${NO_SUCH}"}}, "These variables are not set: NO_SUCH."),
        (200, {"type": "sse"}, "HTTP 405"),
        (200, {"headersHelper": "echo expired >&2; exit 4"}, "code 4. expired"),
        (200, {"headersHelper": "head -c 3000000 /dev/zero"}, "printed over 1 MB"),
        (200, {"headersHelper": "echo token"}, "must print a JSON object"),
    ],
)
async def test_the_cause_of_a_failure_is_shown(remote, status, more, cause):
    remote.status = status
    async with Driver(remote.entry | more) as driver:
        [(_, state, shown)] = (await driver.session.command("mcp")).rows
    assert state == "failed"
    assert cause in shown


async def test_a_forgotten_session_is_opened_again(remote):
    async with Driver(remote.entry) as driver:
        await driver.use(WHOAMI)
        remote.session = "two"
        assert not (await driver.use(WHOAMI)).is_error
    assert [headers["Mcp-Session-Id"] for headers in remote.calls] == ["one", "two"]


async def test_reads_side_by_side_all_survive_a_forgotten_session(remote):
    remote.has_notes = True
    reads = [call("ReadMcpResourceTool", server="s", uri="notes://a") for _ in range(4)]
    async with Driver(remote.entry) as driver:
        await driver.use(WHOAMI)
        remote.session = "two"
        await driver.use(reads)
        assert ["a note" in result.text for result in driver.model.results[-4:]] == [True] * 4


async def test_nobody_is_logged_in_unasked(guarded):
    async with Driver(guarded.entry) as driver:
        assert "treadle mcp login s" in (await driver.use(WHOAMI)).text
        assert "needs a login" in driver.seen(Warned)[0].text
    assert guarded.grants == []


async def test_a_call_offers_the_login_and_the_tokens_stay_secret(guarded, home):
    async with Driver(guarded.entry, ask=lambda question: "Yes", allowed_tools=["mcp__s", "Bash", "Read"]) as driver:
        assert "You are Bearer [redacted]" in (await driver.use(WHOAMI)).text
        [store] = (home / ".treadle/mcp-logins").glob("*.sqlite3")
        assert guarded.refresh.encode() in store.read_bytes()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (store, store.parent)] == [0o600, 0o700]
        assert (await driver.use(call("Read", file_path=str(store)))).is_error
        program = f"print(len(open({str(store)!r}, 'rb').read()))"
        assert (await driver.use(call("Bash", command=f'python3 -c "{program}"'))).is_error
        assert guarded.access not in next(home.rglob("*.jsonl")).read_text()
        assert "needs a login" in str(await driver.session.command("mcp", "logout s"))
    assert guarded.refresh.encode() not in store.read_bytes()


@pytest.mark.parametrize(
    ("kind", "path", "target"), [("sse", "/sse", ""), ("sse", "/old", "/sse"), ("http", "/old", "/mcp")]
)
async def test_a_login_holds_over_sse_and_after_a_redirect(guarded, kind, path, target):
    guarded.entry, guarded.redirects = {"type": kind, "url": guarded.url + path}, {"/old": target}
    async with Driver(guarded.entry, ask=lambda question: "Yes") as driver:
        assert "You are Bearer [redacted]" in (await driver.use(WHOAMI)).text
        guarded.access = "expired"
        assert "You are Bearer [redacted]" in (await driver.use(WHOAMI)).text
    assert guarded.grants == ["authorization_code", "refresh_token"]
    assert len(guarded.calls) == 2


@pytest.mark.parametrize(("kind", "path", "moved"), [("http", "/mcp", "/mcp"), ("sse", "/sse", "/messages")])
async def test_no_token_or_header_follows_a_redirect_to_another_origin(guarded, kind, path, moved):
    guarded.entry = {"type": kind, "url": guarded.url + path, "headers": {"X-Key": "mine"}}
    with RemoteServer() as other:
        async with Driver(guarded.entry, ask=lambda question: "Yes") as driver:
            assert not (await driver.use(WHOAMI)).is_error
            guarded.redirects = {moved: other.url + moved}
            assert f"leads to {other.url}" in (await driver.use(WHOAMI)).text
    assert other.visitors == []


async def test_a_server_that_also_serves_strangers_gets_the_token(guarded):
    guarded.wants_login = False
    async with Driver(guarded.entry) as driver:
        await driver.session.command("mcp", "login s")
    async with Driver(guarded.entry) as driver:
        assert "You are Bearer" in (await driver.use(WHOAMI)).text
        await driver.session.command("mcp", "logout s")
        assert "You are None" in (await driver.use(WHOAMI)).text


async def test_a_server_with_no_login_says_so():
    async with Driver({"command": "false"}) as driver:
        with pytest.raises(TreadleError, match="not a remote server"):
            await driver.session.command("mcp", "login s")


def test_two_processes_spend_a_refresh_token_once(guarded):
    flags = ("s", "--mcp-config", config(s=guarded.entry))
    login = treadle("mcp", "login", *flags)
    assert (login.returncode, login.stdout.splitlines()[-1]) == (0, "s  connected  1 tool")
    assert f"Log in at {guarded.url}/authorization?" in login.stdout
    guarded.access, guarded.meeting = "expired", threading.Barrier(2)
    rivals = [start_treadle("mcp", "test", *flags) for _ in range(2)]
    assert ["connected" in rival.communicate(timeout=100)[0] for rival in rivals] == [True, True]
    assert guarded.grants == ["authorization_code", "refresh_token"]
