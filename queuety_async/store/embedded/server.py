"""A real Redis server for one data folder, shared by the processes that use that folder."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO

from queuety_async.model.errors import ConfigurationError, StoreUnavailable
from queuety_async.model.logs import log

if sys.platform != "win32":
    import fcntl

    from queuety_async.store.embedded import reaper


_LONGEST_SOCKET_PATH = 100
_START_SECONDS = 300


def find_server() -> str:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program or sys.platform == "win32":
        raise ConfigurationError(
            "the embedded server needs redis-server or valkey-server on PATH, on Linux or macOS. "
            "Install one (`sudo apt install redis-server`, `brew install redis` or "
            "`conda install -c conda-forge redis-server`), or set QUEUETY_REDIS_URL."
        )
    return program


def _ping(path: str, command: bytes = b"PING") -> bytes:
    """The start of the server's answer; empty if none listens."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            connection.sendall(command + b"\r\n")
            return connection.recv(5)
    except OSError:
        return b""


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class EmbeddedServer:
    """The methods block, so call them in a thread."""

    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        self.folder = folder.absolute()
        self._durable = durable
        self._users: IO[str] | None = None

    def join(self) -> str:
        """Become a user of the server, start it if it is not running, and return its socket."""
        program = find_server()
        try:
            joining = self._users is None
            if joining:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.folder / ".gitignore").write_text("*\n")
                self._users = (self.folder / "users.lock").open("a")
                fcntl.flock(self._users, fcntl.LOCK_SH)
            with (self.folder / "start.lock").open("a") as starting:
                fcntl.flock(starting, fcntl.LOCK_EX)
                self._start_reaper()
                path = self._running_socket() or self._start_server(program)
        except OSError as error:
            raise ConfigurationError(
                f"the embedded server cannot use the folder {self.folder}: {error}. "
                "Set QUEUETY_DATA_DIR to a folder that you can write to."
            ) from None
        if joining and self._durable:
            log.info("embedded_server_in_use", data=str(self.folder))
        return path

    def leave(self) -> None:
        """Stop being a user. If that was the last one, return when the server has stopped."""
        users, self._users = self._users, None
        if users:
            with users:
                if _try_lock(users):
                    reaper.stop_server(self.folder)
                else:
                    # If the reaper won the lock, this waits for it to stop the server.
                    fcntl.flock(users, fcntl.LOCK_SH)

    def _running_socket(self) -> str | None:
        record = self.folder / reaper.SOCKET_RECORD
        path = record.read_text("utf-8") if record.exists() else ""
        return self._await_ready(path) if path and _ping(path) else None

    def _start_reaper(self) -> None:
        with (self.folder / "reaper.lock").open("a") as lock:
            if _try_lock(lock):
                arguments = [reaper.__file__, str(self.folder), str(lock.fileno())]
                self._detach([sys.executable, "-I", "-S", *arguments], lock.fileno())

    def _detach(self, command: list[str], *inherited: int) -> bool:
        with (self.folder / "server.log").open("a") as output:
            finished = subprocess.run(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                pass_fds=inherited,
            )
        return finished.returncode == 0

    def _start_server(self, program: str) -> str:
        path = str(self.folder / "redis.sock")
        if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
            path = str(Path(tempfile.mkdtemp(prefix=reaper.OUTSIDE_PREFIX, dir="/tmp"), "socket"))
        (self.folder / reaper.SOCKET_RECORD).write_text(path, "utf-8")
        if self._durable and (self.folder / "server.pid").exists():
            self._load_once(program, f"{path}~")
        return self._launch(program, path)

    def _load_once(self, program: str, private_path: str) -> None:
        """A crash can cut the log inside a script's writes, and Redis takes two loads to drop them.

        With a write between those two, it would apply half of that script.
        """
        _ping(self._launch(program, private_path), b"SHUTDOWN NOSAVE")

    def _launch(self, program: str, path: str) -> str:
        settings = {
            "port": "0",
            "unixsocket": path,
            "unixsocketperm": "700",
            "appendonly": "yes" if self._durable else "no",
            "save": "",
            "daemonize": "yes",
            "pidfile": "server.pid",
            "logfile": "server.log",
        }
        flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
        if not self._detach([program, *flags]):
            raise self._failure()
        return self._await_ready(path)

    def _await_ready(self, path: str) -> str:
        """A server that is loading its data listens; one that has died does not."""
        began = listening = time.monotonic()
        while (answer := _ping(path)) != b"+PONG":
            now = time.monotonic()
            listening = now if answer else listening
            if now - listening > 10 or now - began > _START_SECONDS:
                raise self._failure()
            time.sleep(0.002)
        return path

    def _failure(self) -> StoreUnavailable:
        lines = (self.folder / "server.log").read_text("utf-8", "replace").splitlines()
        ending = "\n".join(lines[-5:])
        return StoreUnavailable(f"the embedded server in {self.folder} did not start:\n{ending}")
