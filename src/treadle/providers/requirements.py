"""Checks, before a long download, that it will be of use."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.core.extras import has_modules, install_command


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def require_modules(*names: str) -> None:
    if not has_modules(*names):
        raise TreadleError(f"Setting up the local model needs Treadle's `local` extra: {install_command('local')}")


def require_disk(folder: Path, size: int) -> None:
    if (free := shutil.disk_usage(folder).free) < size:
        raise TreadleError(
            f"The local model needs {size_text(size)} in {folder}, which has {size_text(free)} free. "
            "Make room, or set TREADLE_HOME to a folder on another disk."
        )


def require_memory(weights: int) -> None:
    needed, available = weights * 2, _memory()  # the weights, and the context beside them
    if available < needed:
        raise TreadleError(
            f"This model needs about {size_text(needed)} of memory, and {size_text(available)} is available. "
            "Close other programs, or try --model local/smollm2-1.7b."
        )


def _memory() -> int:
    amounts = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError, ValueError, IndexError):
        amounts.append(int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024)
    with suppress(OSError, ValueError):
        amounts.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(amounts)
