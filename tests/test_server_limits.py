import socket

import pytest
from support.processes import eventually
from support.serving import TOKEN

from treadle.frontends.server import rate_limiter
from treadle.frontends.server.refusals import RefusalError
from treadle.testing import call

WRITE = call("Write", file_path="a.txt", content="one\n")


def status_of(api, head, body=b""):
    with socket.create_connection(("127.0.0.1", api.port), timeout=30) as connection:
        start = f"POST /api/sessions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n{head}\r\n\r\n"
        connection.sendall(start.encode() + body)
        return int(connection.recv(100).split()[1])


def test_a_body_that_is_too_large_or_too_slow_is_refused_before_its_end(serve, monkeypatch):
    api = serve(server={"limits": {"bodyMegabytes": 1}})
    assert status_of(api, "Content-Length: 1000001") == 413
    assert status_of(api, "Transfer-Encoding: chunked", b"fffffff\r\n" + b" " * 1_000_001) == 413
    monkeypatch.setattr("treadle.frontends.server.dispatch._BODY_SECONDS", 0.05)
    assert status_of(api, "Content-Length: 2", b"{") == 408


def test_bodies_as_they_come(serve):
    api = serve()
    fine, wrong = (
        (b"", b'\xef\xbb\xbf{"title": "x"}\r\n'),
        (b"{", b"[" * 10**5, b'{"title": "\\ud800"}', b'{"title": "\xff"}'),
    )
    statuses = [api.http.post("/api/sessions", content=body).status_code for body in (*fine, *wrong)]
    assert statuses == [201] * len(fine) + [400] * len(wrong)
    response = api.http.delete("/api/sessions")
    assert (response.status_code, response.headers["allow"]) == (405, "GET, POST")
    assert api.http.head("/health").status_code == 200


def test_each_user_has_a_rate_of_their_own(team):
    api = team(server={"limits": {"requestsPerMinute": 2}})
    alice = api.of("alice")
    *fine, refused = (alice.http.get("/api/me") for _ in range(3))
    assert [one.status_code for one in (*fine, refused)] == [200, 200, 429]
    assert 0 < int(refused.headers["retry-after"]) <= 30
    api.of("bob").get("me")


def test_a_bucket_refills_and_never_holds_more_than_a_minutes(monkeypatch):
    now, bucket = [0], rate_limiter.RateLimiter(60)
    monkeypatch.setattr(rate_limiter, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    for now[0], allowed in ((0, 60), (2, 2), (1_000, 60)):
        for _ in range(allowed):
            bucket.take("alice")
        with pytest.raises(RefusalError):
            bucket.take("alice")


def test_runs_are_capped_for_each_user_and_for_all(team):
    api = team([WRITE] * 3, {"limits": {"runs": 2, "runsPerUser": 1}})
    alice, bob, carol = map(api.of, ("alice", "bob", "carol"))
    session, spare = alice.start(), alice.start("")
    assert "runsPerUser" in alice.post(f"{spare}/prompt", 429, text="Go.")["message"]
    bob.start()
    assert "server.limits.runs)" in carol.post("sessions", 429, prompt="Go.")["message"]
    alice.post(f"{session}/interrupt")
    carol.start()
    assert carol.get("sessions")["total"] == 1


def test_sessions_and_streams_are_capped(serve):
    api = serve(server={"limits": {"sessionsPerUser": 1, "streamsPerUser": 1}})
    session = api.start("")
    api.post("sessions", 429)
    api.ask("PATCH", session, archived=True)
    api.post("sessions", 201)
    with api.following(session) as frames:
        next(frames)
        api.get(f"{session}/events", 429)
    assert eventually(lambda: api.http.get(f"/api/{session}/events?follow=false").status_code == 200)


def test_metrics(serve):
    api = serve([WRITE, "Done.", WRITE])
    api.approve(session := api.start("A secret plan"), False)
    api.until(session, "idle")
    api.until(api.start(), "waiting")
    text = api.http.get("/metrics").text
    values = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    wanted = {
        'treadle_http_requests_total{route="POST /api/sessions",status="201"}': "2",
        'treadle_runs_total{status="done"}': "1",
        'treadle_tool_calls_total{decision="deny"}': "1",
        'treadle_sessions{state="waiting"}': "1",
        'treadle_sessions{state="working"}': "0",
    }
    assert wanted.items() <= values.items()
    assert int(values['treadle_tokens_total{kind="input"}']) > 1_000
    assert session[-36:] not in text
