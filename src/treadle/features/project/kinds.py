"""Works out a project's kinds and commands from the files at its top. It runs nothing, and quotes no file."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from treadle.core.errors import ToolError
from treadle.core.protocols import Host

_LONGEST_READ = 300_000
_PYTHON_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "requirements.txt", "requirements-dev.txt")
_PYTHON_RUNNERS = {"uv.lock": "uv run ", "poetry.lock": "poetry run ", "pdm.lock": "pdm run ", "Pipfile": "pipenv run "}
_NODE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_TASK_FILES = {"Makefile": "make", "makefile": "make", "justfile": "just", "Justfile": "just"}


class Kind(NamedTuple):
    name: str
    commands: dict[str, str]  # by purpose; some may be empty


class Folder:
    def __init__(self, host: Host, is_hidden: Callable[[str], bool]) -> None:
        self._host, self._is_hidden = host, is_hidden

    @cached_property
    def names(self) -> set[str]:
        with suppress(OSError):
            return set(os.listdir(self._host.root))
        return set()

    def has(self, *names: str) -> bool:
        return any(os.path.exists(self._host.root / name) if "/" in name else name in self.names for name in names)

    def if_has(self, text: str, *names: str) -> str:
        return text if self.has(*names) else ""

    def is_program(self, name: str) -> bool:
        return os.path.isfile(path := self._host.root / name) and os.access(path, os.X_OK)

    def text(self, *names: str) -> str:
        texts = []
        for path in (self._host.resolve(name) for name in names if self.has(name)):
            with suppress(OSError, ToolError), self._host.open(path) as file:
                from treadle.core.encoding import decode

                texts.append("" if self._is_hidden(str(path)) else decode(file.read(_LONGEST_READ)))
        return "\n".join(texts).replace("\r", "\n")

    def some_tests(self) -> list[str]:
        found = (
            f"{top}/{path.name}" for top in ("tests", "test") for path in (self._host.root / top).glob("test_*.py")
        )
        return sorted(found)[:2]

    def choice(self, by_file: dict[str, str], default: str = "") -> str:
        """By the nearest of these files. In a workspace, the lock file is at the top of the repository."""
        for folder in (self._host.root, *self._host.root.parents[:3]):
            if found := next((one for name, one in by_file.items() if os.path.exists(f"{folder}/{name}")), None):
                return found
            if os.path.lexists(f"{folder}/.git"):
                break
        return default


def kinds_of(folder: Folder) -> list[Kind]:
    """The project's own scripts and tasks win over its language's usual commands."""
    kinds = [kind for detect in (_python, _node, _compiled, _others) for kind in detect(folder)]
    own = {purpose: command for purpose in ("Test", "Lint") if (command := _own_command(folder, purpose.lower()))}
    if not kinds:
        return [Kind("", own)] if own else []
    return [Kind(kinds[0].name, kinds[0].commands | own), *kinds[1:]]


def _own_command(folder: Folder, task: str) -> str:
    for name, program in _TASK_FILES.items():
        if name in folder.names and re.search(rf"(?m)^{task}( [^:=\n]*)?:(?!=)", folder.text(name)):
            return f"{program} {task}"
    scripts = (f"{place}/{task}{ending}" for place in ("scripts", "script") for ending in ("", ".sh"))
    return next((name for name in scripts if name.partition("/")[0] in folder.names and folder.is_program(name)), "")


def _python(folder: Folder) -> list[Kind]:
    if not folder.has(*_PYTHON_FILES, "Pipfile", "manage.py", "pytest.ini"):
        return []
    config = folder.text(*_PYTHON_FILES, "Pipfile")
    runner = folder.choice(_PYTHON_RUNNERS) or folder.if_has(".venv/bin/", ".venv/bin/python")
    python = f"{runner}python" if runner else "python3"
    if "pytest" in config or folder.has("pytest.ini", "conftest.py", "tests/conftest.py"):
        test = f"{runner}pytest" if runner else "python3 -m pytest"
    elif folder.has("manage.py"):
        test = f"{python} manage.py test"
    else:
        test = f"{python} -m {_runner_of_tests(folder)}" if folder.has("tests", "test") else ""
    linters = {"ruff check": ("ruff.toml", ".ruff.toml"), "flake8": (".flake8",), "pylint .": (".pylintrc",)}
    checkers = {"mypy .": ("mypy.ini", ".mypy.ini"), "pyright": ("pyrightconfig.json",)}

    def first(tools: dict[str, tuple[str, ...]]) -> str:
        used = (tool for tool, files in tools.items() if tool.split()[0] in config or folder.has(*files))
        return next((runner + tool for tool in used), "")

    return [Kind("Python", {"Test": test, "Lint": first(linters), "Types": first(checkers)})]


def _runner_of_tests(folder: Folder) -> str:
    """Where no config names one. unittest would find none of the tests that are plain functions."""
    return "pytest" if re.search(r"(?m)^(async )?def test_", folder.text(*folder.some_tests())) else "unittest"


def _node(folder: Folder) -> list[Kind]:
    if not folder.has("package.json"):
        is_deno = folder.has("deno.json", "deno.jsonc")
        return [Kind("TypeScript", {"Test": "deno test", "Lint": "deno lint"})] if is_deno else []
    scripts, named = {}, ""
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        package = json.loads(folder.text("package.json"))
        scripts, named = dict(package.get("scripts", {})), str(package.get("packageManager")).partition("@")[0]
    manager = named if named in ("npm", *_NODE_MANAGERS.values()) else folder.choice(_NODE_MANAGERS, "npm")

    def first(*names: str) -> str:
        name = next((one for one in names if one in scripts and "no test specified" not in str(scripts[one])), "")
        # `bun test` is Bun's own runner, and not the script.
        return name and (f"{manager} test" if name == "test" and manager != "bun" else f"{manager} run {name}")

    commands = {"Test": first("test", "test:unit"), "Lint": first("lint"), "Types": first("typecheck", "type-check")}
    return [Kind("TypeScript" if folder.has("tsconfig.json") else "JavaScript", commands | {"Build": first("build")})]


def _compiled(folder: Folder) -> list[Kind]:
    kinds = []
    if folder.has("go.mod", "go.work"):
        lint = "golangci-lint run" if folder.has(".golangci.yml", ".golangci.yaml") else "go vet ./..."
        kinds.append(Kind("Go", {"Test": "go test ./...", "Lint": lint}))
    if folder.has("Cargo.toml"):
        kinds.append(Kind("Rust", {"Test": "cargo test", "Lint": "cargo clippy"}))
    if folder.has("pom.xml"):
        kinds.append(Kind("Java", {"Test": "./mvnw test" if folder.has("mvnw") else "mvn test"}))
    elif folder.has("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"):
        gradle = "./gradlew" if folder.has("gradlew") else "gradle"
        name = "Kotlin" if folder.has("src/main/kotlin") else "Java"
        kinds.append(Kind(name, {"Test": f"{gradle} test", "Lint": f"{gradle} check"}))
    if folder.has("CMakeLists.txt"):
        kinds.append(
            Kind("C or C++", {"Build": "cmake -B build && cmake --build build", "Test": "ctest --test-dir build"})
        )
    elif folder.has("meson.build"):
        kinds.append(Kind("C or C++", {"Build": "meson setup build", "Test": "meson test -C build"}))
    return kinds


def _others(folder: Folder) -> list[Kind]:
    kinds = []
    if any(name.endswith((".sln", ".slnx", ".csproj")) for name in folder.names):
        kinds.append(Kind("C#", {"Test": "dotnet test", "Lint": "dotnet format --verify-no-changes"}))
    if folder.has("Gemfile"):
        test = "bundle exec rspec" if folder.has("spec") else folder.if_has("bundle exec rake test", "Rakefile")
        kinds.append(Kind("Ruby", {"Test": test, "Lint": folder.if_has("bundle exec rubocop", ".rubocop.yml")}))
    if folder.has("composer.json"):
        kinds.append(Kind("PHP", {"Test": folder.if_has("vendor/bin/phpunit", "phpunit.xml", "phpunit.xml.dist")}))
    if folder.has("Package.swift"):
        kinds.append(Kind("Swift", {"Test": "swift test"}))
    return kinds
