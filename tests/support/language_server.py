"""A language server that finds an error in each word that starts with BAD, and misbehaves at other words."""

import json
import os
import re
import socket
import sys
import time
import urllib.request
from pathlib import Path

OUT = sys.stdout.buffer


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    OUT.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    OUT.flush()


def receive():
    header = sys.stdin.buffer.readline() or sys.exit()
    sys.stdin.buffer.readline()
    return json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))


def publish(uri, diagnostics, **more):
    send(method="textDocument/publishDiagnostics", params={"uri": uri, "diagnostics": diagnostics, **more})


def error(message, line=0, before="", severity=1):
    start = {"line": line, "character": len(before.encode("utf-16-le")) // 2}
    return {"range": {"start": start, "end": start}, "message": message, "severity": severity}


def attempt(name, action):
    try:
        return error(f"{name}: {action()}")
    except OSError:
        return error(f"{name}: failed")


def errors_in(text):
    for number, line in enumerate(text.split("\n")):
        for word in re.finditer(r"BAD\S*|MEH", line):
            yield error(f"{word[0]} is wrong", number, line[: word.start()], severity=1 + (word[0] == "MEH"))
    for name in re.findall(r"WRITE (\S+)", text):
        yield attempt(f"writing {name}", lambda name=name: Path(os.path.expandvars(name)).write_text("x"))
    for name in re.findall(r"READ (\S+)", text):
        yield attempt(f"reading {name}", lambda name=name: Path(name).read_text())
    for port in re.findall(r"FETCH (\d+)", text):
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ""
        yield attempt("connecting", lambda port=port: socket.create_connection(("127.0.0.1", int(port)), 5))
        yield attempt("fetching", lambda port=port: urllib.request.urlopen(f"http://127.0.0.1:{port}", timeout=5))


def misbehave(text):
    crashed = Path(os.environ.get("TMPDIR", "/nowhere"), "crashed")
    if "CRASH" in text and not ("ONCE" in text and crashed.exists()):
        crashed.touch()
        sys.exit("Error: out of patience")
    while "HANG" in text or ("SLOW" in text and not os.path.exists("go")):
        time.sleep(0.01)
    while "FLOOD" in text:
        send(method="window/logMessage", params={"type": 4, "message": "more " * 10_000})
    if "NONSENSE" in text:
        OUT.write(b"a banner\nContent-Length: 3\r\n\r\n{\xff]Content-Length: 2\r\n\r\n[]")
        send(method="textDocument/publishDiagnostics", params=None)
        send(method="$/progress", params={"token": []})
        send(id=[1], result=1)
        send(id="x", method="no/such/method")
        publish(Path("a.toy").absolute().as_uri(), [None, {"range": 1}, {"message": "where?"}], version=10**6)
    for name in re.findall(r"BLAME (\S+)", text):
        publish(Path(name).absolute().as_uri(), [error(f"{name} is to blame")])


def serve():
    while True:
        message = receive()
        method, params = message.get("method"), message.get("params")
        if method == "initialize":
            options = params["initializationOptions"]
            send(id=message["id"], result={"capabilities": {"textDocumentSync": 1}})
        elif method in ("textDocument/didOpen", "textDocument/didChange"):
            document = params["textDocument"]
            text = params.get("contentChanges", [document])[0]["text"]
            misbehave(text)
            found = list(errors_in(text))
            if "CONFIG" in text:
                send(id=1, method="workspace/configuration", params={"items": [{"section": "toy.level"}]})
                while "result" not in (answer := receive()):
                    pass
                found.append(error(f"{options} {answer['result']} {os.environ['TOY']} {Path.cwd().name}"))
            publish(document["uri"], found, version=document["version"])
            if "SIGN" in text:
                Path(os.environ["XDG_CACHE_HOME"]).with_name("signed").touch()


serve()
