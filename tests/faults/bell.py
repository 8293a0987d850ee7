"""How a process says where it has got to, and waits there. Named pipes reach into the sandbox, and never fill up."""

import os
import threading
from contextlib import suppress


class Bell:
    """A process writes a line to `bell`, whose second word names the pipe from which it then reads a line."""

    def __init__(self, folder, on_ring):
        self.folder, self._on_ring = folder, on_ring
        self._pipes = {}
        folder.mkdir()
        self._reader = threading.Thread(target=self._listen, args=(self.pipe("bell"),), daemon=True)
        self._reader.start()

    def pipe(self, name):
        os.mkfifo(self.folder / name)
        self._pipes[name] = os.open(self.folder / name, os.O_RDWR)
        return self._pipes[name]

    def pause_for(self, call_id):
        """As a shell says it."""
        self.pipe(call_id)
        return f"echo command {call_id} > {self.folder}/bell; read go < {self.folder}/{call_id}"

    def close(self):
        os.write(self._pipes["bell"], b"\n")
        self._reader.join()
        for descriptor in self._pipes.values():
            os.close(descriptor)

    def _listen(self, descriptor):
        with open(descriptor, closefd=False) as lines:
            while words := lines.readline().split():
                # One that is held must not hold up the others.
                hearing = threading.Thread(target=self._hear, args=(self._on_ring(*words), words[1]), daemon=True)
                hearing.start()

    def _hear(self, act, name):
        act()
        with suppress(KeyError, OSError):
            os.write(self._pipes[name], b"\n")
