"""Long-lived processes that Treadle talks to, outside the sandbox and in it."""

import asyncio
import os
import shutil
import subprocess
import sys

import pytest
from support.processes import eventually, is_running

from treadle import Agent, Extension
from treadle.core.errors import ToolError
from treadle.host.machine import Machine
from treadle.testing import ScriptedModel

BASH = shutil.which("bash")


@pytest.fixture
async def host(project):
    machine = Machine(project, dict(os.environ))
    yield machine
    await machine.close()


async def serve(host, script, **options):
    heard = bytearray()
    outputs = {1: heard.extend, 2: heard.extend}
    return await host.serve([BASH, "-c", script], cwd=host.root, env=host.env, outputs=outputs, **options), heard


async def until(condition):
    assert await asyncio.to_thread(eventually, condition)


async def run(host, script, **options):
    process = await host.spawn([BASH, "-c", script], cwd=host.root, env=host.env, outputs={}, **options)
    return await process.wait()


@pytest.mark.anyio
async def test_a_write_waits_for_the_reader_and_arrives_whole_even_if_cancelled(host, project):
    service, heard = await serve(host, "until [ -e go ]; do sleep 0.01; done; cat")
    large = os.urandom(3_000_000)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(service.write(large), 0.1)
    (project / "go").touch()
    await service.write(b"end")
    service.end_input()
    assert await service.wait() == 0
    assert heard == large + b"end"
    with pytest.raises(BrokenPipeError):
        await service.write(b"more")


@pytest.mark.anyio
async def test_a_writer_hears_that_the_service_has_gone_or_never_started(host):
    service, _ = await serve(host, "sleep 0.05; exit 3")
    with pytest.raises(BrokenPipeError):
        await service.write(bytes(3_000_000))
    assert await service.wait() == 3
    missing = await host.serve(["/no/such/program"], cwd=host.root, env={}, outputs={})
    with pytest.raises(ToolError, match="could not start"):
        await missing.wait()


@pytest.mark.anyio
async def test_a_service_and_its_children_are_no_background_job_and_end_together(host):
    name = f"sleep 600.{os.getpid()}"
    service, heard = await serve(host, f"({name} &); ($(command -v setsid) {name} &); echo up; read")
    await until(lambda: heard)
    await run(host, "true")
    assert not host.is_busy
    await run(host, "(until [ -e go ]; do sleep 0.01; done) &")
    assert host.is_busy
    await run(host, "touch go")
    await until(lambda: not host.is_busy)
    assert is_running(name)
    await service.write(b"\n")
    await until(lambda: not is_running(name))


def test_a_sandboxed_service_is_walled_in_and_ends_with_the_session(mechanism, home):
    name, seen = f"sleep 601.{os.getpid()}", []

    class Serving(Extension):
        async def before_request(self, ctx):
            assert await ctx.prepare_sandbox() == "on"
            script = f'read word; echo > ~/out; echo "got $word"; {name}'
            service, heard = await serve(ctx.host, script, sandboxed=True)
            await service.write(b"it\n")
            await until(lambda: b"got it" in heard)
            await run(ctx.host, "true", sandboxed=True)
            seen.append(ctx.host.is_busy)

    assert Agent(ScriptedModel(["done"]), extensions=[Serving()]).run_sync("Go.").status == "done"
    assert seen == [False]
    assert not (home / "out").exists()
    assert not is_running(name)


def test_a_service_ends_when_treadle_is_killed():
    seconds = f"602.{os.getpid()}"
    program = """import asyncio, os, pathlib, shutil
from treadle.host.machine import Machine
async def main():
    host = Machine(pathlib.Path.cwd(), os.environ)
    await host.serve([shutil.which("sleep"), os.environ["NAP"]], cwd=host.root, env={}, outputs={})
    await asyncio.sleep(60)
asyncio.run(main())"""
    with subprocess.Popen([sys.executable, "-c", program], env=os.environ | {"NAP": seconds}) as process:
        assert eventually(lambda: is_running(f"sleep {seconds}"))
        process.kill()
    assert eventually(lambda: not is_running(f"sleep {seconds}"))
