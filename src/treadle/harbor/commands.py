"""What the adapter runs in a task's container."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from treadle.core.errors import TreadleError
from treadle.core.extras import requirements
from treadle.providers.catalogue import Catalogue
from treadle.providers.settings import ModelSettings
from treadle.providers.vendors import PROVIDERS

# The files of a trial, in the folder that Harbor brings back.
TASK = "task.md"
STEPS = "steps.txt"
SUMMARY = "summary.json"
TRACE = "trace.html"
PROCESS = "treadle.pid"


def install_command(folder: PurePath) -> str:
    """Treadle's code is in `folder/code`. It gets an environment of its own, so the task's Python stays as it is."""
    needs = shlex.join([*requirements(), *requirements("search"), *requirements("media")])
    return f"""set -e
cd {shlex.quote(str(folder))}
export PATH="$PATH:$PWD/uv" UV_PYTHON_INSTALL_DIR="$PWD/python" UV_UNMANAGED_INSTALL="$PWD/uv" UV_LINK_MODE=copy
command -v uv || curl --fail --silent --show-error --location https://astral.sh/uv/install.sh | sh
uv venv --quiet --python '>=3.11' venv
uv pip install --quiet --python venv {needs}
echo "$PWD/code" > "$(echo venv/lib/python3*/site-packages)/treadle.pth"
venv/bin/python -m compileall -q code
chmod -R a+rX ."""


def run_command(folder: PurePath, logs: PurePath, flags: Sequence[str]) -> str:
    """With -I, a task's own `json.py` or PYTHONPATH cannot break Treadle."""
    return shlex.join([str(folder / "venv/bin/python"), "-I", "-m", "treadle.harbor.inside", str(logs), *flags])


def stop_command(logs: PurePath) -> str:
    """Interrupts the run, and gives it ten seconds to write its files."""
    return f"""cd {shlex.quote(str(logs))} && kill -INT "$(cat {PROCESS})" || exit 0
for _ in 1 2 3 4 5 6 7 8 9 10; do [ -e {SUMMARY} ] || sleep 1; done"""


def variables_for(model: str) -> list[str]:
    """The container gets the key and the address of this model's provider, and no other's."""
    with suppress(TreadleError):
        if provider := PROVIDERS.get(Catalogue(ModelSettings(), {}).split(model)[0]):
            return [name for name in (*provider.key_variables, provider.url_variable) if name]
    return []
