"""The small files beside the tables: the visitor key, the lease, and notes that outlive a crash."""

import json
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import pyarrow.fs as pafs

from ctq_spark.errors import BusyError, UserError
from ctq_spark.ingest.files import filesystem

KEY_VARIABLE = "CTQ_KEY"
HEARTBEAT_SECONDS = 20
LEASE_SECONDS = 300
LEASE_ATTEMPTS = 4


class State:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._files, self._root = filesystem(folder)
        self._lease: str | None = None

    def read(self, name: str, default: Any = None) -> Any:
        """The JSON value of a note."""
        content = self._load(f"_ctq/{name}.json")
        return default if content is None else json.loads(content)

    def write(self, name: str, value: Any) -> None:
        self.save(f"_ctq/{name}.json", json.dumps(value).encode())

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(f"{self._root}/_ctq/{name}.json")

    def save(self, name: str, content: bytes, mode: int | None = None) -> str:
        """Write a file whole or not at all, and give its address."""
        path = f"{self._root}/{name}"
        local = isinstance(self._files, pafs.LocalFileSystem)
        # An object store shows an upload only once it is complete.
        draft = f"{path}.{secrets.token_hex(4)}.draft" if local else path
        if local:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(draft).touch(mode or 0o666)
        with self._files.open_output_stream(draft, compression=None) as stream:
            stream.write(content)
        if local:
            self._files.move(draft, path)
        return f"{self.folder}/{name}"

    def key(self, create: bool) -> bytes:
        """The secret behind hashed visitor ids: the user's, the one kept here, or else one made now."""
        key = os.environ.get(KEY_VARIABLE, "").encode() or self._load("_ctq/key") or b""
        if create and not key:
            key = secrets.token_hex(32).encode()
            self.save("_ctq/key", key, mode=0o600)
        return key.strip()

    @contextmanager
    def lease(self) -> Iterator[None]:
        """Hold the output against other runs. Delta cannot: its appends never conflict, and it spans no two tables."""
        if self._lease:
            yield
            return
        name = f"leases/{secrets.token_hex(8)}"
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        self._acquire(name, holder)
        self._lease, released = name, threading.Event()

        def renew() -> None:
            while not released.wait(HEARTBEAT_SECONDS):
                with suppress(OSError):
                    if self.read(name):
                        self.write(name, holder | {"renewed": time.time()})

        heartbeat = threading.Thread(target=renew, daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            released.set()
            heartbeat.join()
            self._lease = None
            self.remove(name)

    def check_lease(self) -> None:
        """Stop a run that stalled for so long that another took over."""
        if self._lease and not self.read(self._lease):
            raise BusyError(f"Another run took over {self.folder} while this one was stalled. Run again later.")

    def _acquire(self, name: str, holder: dict[str, Any]) -> None:
        # Each run writes its own file before it lists the others, so of two runs at least one sees its rival.
        for _ in range(LEASE_ATTEMPTS):
            try:
                self.write(name, holder | {"renewed": time.time()})
            except OSError as error:
                raise UserError(
                    f"Cannot write to {self.folder}: {error}. Give an output that can be written."
                ) from None
            rival = self._rival(name)
            if rival is None:
                return
            self.remove(name)
            time.sleep(random.uniform(0.05, 0.5))
        assert rival is not None
        raise BusyError(
            f"Another run (process {rival['pid']} on {rival['host']}) is using {self.folder}. Run again when it ends; "
            f"if it has died, the output is free within {LEASE_SECONDS // 60} minutes."
        )

    def _rival(self, own: str) -> dict[str, Any] | None:
        for entry in self._files.get_file_info(pafs.FileSelector(f"{self._root}/_ctq/leases")):
            name = f"leases/{entry.base_name.removesuffix('.json')}"
            holder = self.read(name) if name != own and entry.extension == "json" else None
            if holder and _alive(holder):
                return holder
            if holder:
                self.remove(name)
        return None

    def _load(self, name: str) -> bytes | None:
        try:
            with self._files.open_input_stream(f"{self._root}/{name}", compression=None) as stream:
                return stream.read()
        except FileNotFoundError:
            return None


def _alive(holder: dict[str, Any]) -> bool:
    if time.time() - holder["renewed"] > LEASE_SECONDS:
        return False
    if holder["host"] != socket.gethostname():
        return True
    try:
        process = psutil.Process(holder["pid"])
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - holder["started"]) < 5
    except psutil.NoSuchProcess:
        return False
