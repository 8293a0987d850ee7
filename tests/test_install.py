import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.installs import run_plain_task

ROOT = Path(__file__).parents[1]

# A new name here costs every user its size: see docs/install.md.
PLAIN = """anyio attrs beautifulsoup4 click cronsim h11 httpcore2 httpx2 idna jsonschema jsonschema_specifications
markdown_it_py markdownify mdurl msgspec prompt_toolkit pygments pyjwt pyyaml referencing rich rpds_py six socksio
soupsieve sqlglot starlette treadle truststore typing_extensions uvicorn wcwidth"""


@pytest.mark.downloads
@pytest.mark.timeout(400)
def test_a_plain_install_is_lean_and_works_outside_the_checkout(server, tmp_path, project):
    uv = shutil.which("uv") or ROOT / ".tools" / "bin" / "uv"
    subprocess.run([uv, "build", "-q", "--wheel", "-o", tmp_path, ROOT], check=True)
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", tmp_path / "env", *tmp_path.glob("*.whl")], check=True)
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    assert {one.name.partition("-")[0].lower() for one in packages.glob("*.dist-info")} <= set(PLAIN.split())
    assert (packages / "treadle/py.typed").exists()

    def treadle(*arguments):
        command = [tmp_path / "env" / "bin" / "treadle", *arguments]
        return subprocess.run(command, input="", capture_output=True, text=True, env=os.environ | {"PATH": os.defpath})

    assert run_plain_task(server, treadle, project).startswith(f"uv pip install -p {tmp_path}/env/bin/python")
    assert "Extras       none\n" in treadle("doctor").stdout
    for extra, command in {"acp": ["acp"], "mcp": ["mcp", "serve"], "search": ["index", "map"]}.items():
        assert f"`{extra}` extra: uv pip install" in treadle(*command).stderr
    check = "from treadle.providers.requirements import require_modules; require_modules('gguf')"
    refusal = subprocess.run([tmp_path / "env/bin/python", "-c", check], capture_output=True, text=True).stderr
    assert "`local` extra: uv pip install" in refusal
