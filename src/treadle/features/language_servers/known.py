"""The servers that need no setting, and what each must be told."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.core.messages import Json
from treadle.core.protocols import Host

VIRTUALENVS = (".venv", "venv")


class Workspace(NamedTuple):
    host: Host
    folders: Sequence[Path]  # the server's own, then those above it in the project
    cache: Path  # where sandboxed commands keep their downloads


class Tuning(Struct, frozen=True):
    env: Mapping[str, str] = field(default_factory=dict)
    options: Json = field(default_factory=dict)
    settings: Json = field(default_factory=dict)
    libraries: Sequence[Path] = ()  # folders that change when a package is installed


class Known(Struct, frozen=True, kw_only=True):
    programs: Sequence[str] = ()
    args: Sequence[str] = ()
    markers: Sequence[str] = ()  # the first of these that is found above a file makes its folder the server's
    project_files: Sequence[str] = ()  # when one of these changes, the server is started afresh
    quiet_seconds: float = 0.3  # how long it must have said nothing to count as done
    disk_sources: Sequence[str] = ()  # checkers that read the saved file, and not the text that they are sent
    tune: Callable[[Workspace], Tuning] = lambda _: Tuning()
    suits: Callable[[Workspace], bool] = lambda _: True


def _python(workspace: Workspace) -> Tuning:
    host = workspace.host
    places = [folder / name for folder in workspace.folders for name in VIRTUALENVS]
    places += [Path(host.env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if host.env.get(name)]
    for place in places:
        if host.stat(place / "bin/python") and host.stat(place / "lib"):
            names = host.listing(host.resolve(place / "lib"))
            versions = [name for name in names if name.startswith(("python", "pypy"))]
            libraries = [place / "lib" / name / "site-packages" for name in versions]
            return Tuning(settings={"python": {"pythonPath": str(place / "bin/python")}}, libraries=libraries)
    return Tuning()


def _typescript(workspace: Workspace) -> Tuning:
    options = {"disableAutomaticTypingAcquisition": True, "tsserver": {"useSyntaxServer": "never"}}
    return Tuning(options=options, libraries=[folder / "node_modules" for folder in workspace.folders])


def _has_native_typescript(workspace: Workspace) -> bool:
    """From version 7, tsc is itself the server, and there is no tsserver for typescript-language-server to run."""
    packages = (folder / "node_modules/typescript" for folder in workspace.folders)
    package = next(filter(workspace.host.stat, packages), None)
    return package is not None and not workspace.host.stat(package / "lib/tsserver.js")


def _go(workspace: Workspace) -> Tuning:
    """With no network, modules come from those that the user has downloaded."""
    env = workspace.host.env
    gopath = env.get("GOPATH", "").partition(":")[0] or workspace.host.resolve("~/go")
    modules = workspace.host.resolve(env.get("GOMODCACHE") or f"{gopath}/pkg/mod")
    offline = {"GOPROXY": (modules / "cache/download").as_uri(), "GONOPROXY": "none", "GOSUMDB": "off"}
    options = {"verboseWorkDoneProgress": True, "diagnosticsDelay": "0s"}
    return Tuning(offline, options, {"gopls": options}, [workspace.cache / "go/pkg/mod/cache/download"])


def _rust(workspace: Workspace) -> Tuning:
    """With no network, crates are those that commands have downloaded, or else the user's own."""
    host = workspace.host
    env = {"CARGO_NET_OFFLINE": "true", "CARGO_TARGET_DIR": str(workspace.cache / "rust-analyzer")}
    if not host.stat(workspace.cache / "cargo/registry"):
        env["CARGO_HOME"] = str(host.resolve(host.env.get("CARGO_HOME") or "~/.cargo"))
    options = {"cachePriming": {"enable": False}}
    return Tuning(env, options, {"rust-analyzer": options})


_TYPESCRIPT = Known(
    markers=("node_modules/typescript",),
    project_files=("package.json", "tsconfig.json", "jsconfig.json"),
    quiet_seconds=0,
    tune=_typescript,
)
KNOWN = {
    "pyright": Known(
        programs=("pyright-langserver", "basedpyright-langserver"),
        args=("--stdio",),
        markers=("pyrightconfig.json", *VIRTUALENVS, "pyproject.toml"),
        project_files=("pyrightconfig.json", "pyproject.toml"),
        quiet_seconds=0,
        tune=_python,
    ),
    "tsc": replace(_TYPESCRIPT, programs=("tsc",), args=("--lsp", "--stdio"), suits=_has_native_typescript),
    "typescript": replace(_TYPESCRIPT, programs=("typescript-language-server",), args=("--stdio",)),
    "gopls": Known(programs=("gopls",), project_files=("go.mod", "go.sum", "go.work"), quiet_seconds=0.05, tune=_go),
    "rust-analyzer": Known(
        programs=("rust-analyzer",),
        markers=("Cargo.lock", "Cargo.toml"),
        project_files=("Cargo.toml", "Cargo.lock"),
        disk_sources=("rustc", "clippy"),
        tune=_rust,
    ),
}
