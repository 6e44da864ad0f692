"""The archive's objects, by way of obstore.

An object is known as `<run id>/<name>`, and lies under the identity that its namespace has
recorded. A marker there tells this archive from any other.
"""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import timedelta
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anyio

from queuety_async.model import checks
from queuety_async.model.errors import ConfigurationError, StoreError, StoreUnavailable
from queuety_async.store.connection.environment import ARCHIVE_URL
from queuety_async.store.settings import Settings

_MARKER = "queuety-archive"
_OBJECT = re.compile(r"/([0-9a-f]{2}-[0-9a-f]{24}/\d+)$")
_SLOWEST_BYTES_A_SECOND = 500_000
_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}


def check_place(place: object) -> Any:
    """A URL or a store. The store itself is made on first use, since that may touch the disk."""
    if place is None:
        return None
    if not find_spec("obstore"):
        raise ConfigurationError(
            "an archive needs obstore. In queuety_async's checkout, run: pip install '.[archive]'"
        )
    if isinstance(place, str) and re.match(r"(?!memory:)\w+://", place):
        return place
    from obstore.store import MemoryStore, ObjectStore

    if isinstance(place, ObjectStore) and not isinstance(place, MemoryStore):
        return place
    raise ConfigurationError(
        "the archive must be a URL such as s3://bucket/prefix or file:///var/lib/archive, or a "
        f"store of obstore that outlasts the process, not {_without_secrets(checks.shown(place))}."
    )


_first_user = cache(os.getpid)


def _path(identity: str, name: str) -> str:
    """By shard, and then by two digits, which keeps any one folder small."""
    return "/".join(filter(None, (identity, name[:2], name[3:5], name[2:] and name))).rstrip("/")


def _flush(path: Path, top: Path) -> None:
    """obstore leaves a file, and its place in its folders, to the page cache."""
    for each in (path, *path.parents[: len(path.parents) - len(top.parents)]):
        descriptor = os.open(each, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Objects:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings.archive
        self._place = self.settings.place or check_place(os.environ.get(ARCHIVE_URL) or None)
        self.is_set = self._place is not None
        self.name = _without_secrets(str(self._place))
        self._namespace, self.timeout = settings.namespace, settings.call_timeout
        self._folder: Path | None = None

    def _open(self, creates: bool) -> Any:
        from obstore.store import LocalStore, from_url

        if isinstance(url := self._place, str):
            options: Any = {"retry_config": _RETRIES}
            if url.startswith("file:"):
                options = {"mkdir": creates, "automatic_cleanup": True}
            try:
                self._place = from_url(url, **options)
            except Exception as error:
                raise self._unusable(error) from None
        if isinstance(self._place, LocalStore):
            self._folder = Path(self._place.prefix or "/")
        return self._place

    def _unusable(self, error: Exception) -> ConfigurationError:
        return ConfigurationError(
            f"the archive {self.name} cannot be used; check its name and the credentials: "
            f"{_cause(error)}"
        )

    @contextlib.contextmanager
    def _reached(self, size: int = 0, creates: bool = False) -> Iterator[Any]:
        """Gives the store. Of its errors, only `FileNotFoundError` is passed on as it is."""
        if not self.is_set:
            raise ConfigurationError(
                f"the namespace {self._namespace!r} keeps runs in an archive, and this process "
                f"has none. Give Queuety(archive=...) or set ${ARCHIVE_URL}, as its workers do."
            )
        if _first_user() != os.getpid():
            raise ConfigurationError(
                "this process was forked from one that had used the archive, which obstore does "
                "not survive. Fork before any archived run is touched, or spawn processes."
            )
        from obstore import exceptions

        store = self._open(creates)
        try:
            with anyio.fail_after(self.timeout + size / _SLOWEST_BYTES_A_SECOND):
                yield store
        except FileNotFoundError:
            raise
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise self._unusable(error) from None
        except (exceptions.BaseError, OSError) as error:
            raise StoreUnavailable(
                f"the archive {self.name} cannot be reached ({_cause(error)}). Nothing changed."
            ) from None

    async def _put(self, path: str, data: bytes, creates: bool = False) -> None:
        try:
            with self._reached(len(data), creates) as store:
                await store.put_async(path, data)
                if self._folder:
                    await anyio.to_thread.run_sync(_flush, self._folder / path, self._folder)
        except FileNotFoundError as error:
            raise self._unusable(error) from None

    async def create(self, identity: str) -> None:
        note = f"The runs of the queuety namespace {self._namespace}. Keep this file with them.\n"
        await self._put(f"{identity}/{_MARKER}", note.encode(), creates=True)

    async def discard(self, identity: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._reached() as store:
            await store.delete_async(f"{identity}/{_MARKER}")

    async def verify(self, identity: str) -> None:
        try:
            with self._reached() as store:
                await store.head_async(f"{identity}/{_MARKER}")
        except FileNotFoundError:
            raise ConfigurationError(
                f"{self.name} is not the archive of the namespace {self._namespace!r}: it lacks "
                f"{identity}/{_MARKER}. Name the right one, or copy that whole folder to it."
            ) from None

    async def try_listing(self) -> None:
        """For an archive that no worker has used yet. The first one makes a missing folder."""
        if not self.name.startswith("file:"):
            async for _ in self.names(_MARKER, ""):
                pass

    async def put(self, identity: str, name: str, data: bytes) -> None:
        await self._put(_path(identity, name), data)

    async def get(self, identity: str, name: str) -> bytes:
        try:
            with self._reached() as store:
                found = await store.get_async(_path(identity, name))
            with self._reached(found.meta["size"]):
                return bytes(await found.bytes_async())
        except FileNotFoundError:
            await self.verify(identity)
            raise self.lost(identity, name, "is missing") from None

    def lost(self, identity: str, name: str, how: str) -> StoreError:
        return StoreError(
            f"the object {_path(identity, name)} in the archive {self.name} {how}. Nothing "
            "changed. Put it back from the archive's backup."
        )

    async def names(self, identity: str, owner: str) -> AsyncIterator[list[str]]:
        """Those of a run or of a shard, which is two hexadecimal digits, a page at a time."""
        with self._reached() as store:
            pages = aiter(store.list(_path(identity, owner), chunk_size=500))
        while True:
            with self._reached():
                if not (page := await anext(pages, None)):
                    return
            yield [found[1] for each in page if (found := _OBJECT.search(each["path"]))]

    async def delete(self, identity: str, name: str) -> None:
        """`<run id>/` stands for all of that run's objects."""
        names: Sequence[str] = [name]
        if name.endswith("/"):
            names = [each async for page in self.names(identity, name) for each in page]
        with self._reached() as store:
            if self._folder:
                await anyio.to_thread.run_sync(self._drop_unfinished, identity, name)
            for each in names:
                with contextlib.suppress(FileNotFoundError):
                    await store.delete_async(_path(identity, each))

    def _drop_unfinished(self, identity: str, name: str) -> None:
        """A process that dies in writing a file leaves `<name>#1`, which obstore does not show."""
        assert self._folder
        run_id, _, own = name.partition("/")
        for path in (self._folder / _path(identity, run_id)).glob(f"{own or '*'}#*"):
            path.unlink(missing_ok=True)


def _cause(error: Exception) -> str:
    text = str(error).partition("\n\nDebug source")[0].strip()
    return _without_secrets(text)[:400] or "no answer in time"


def _without_secrets(text: str) -> str:
    """A URL may have a login, or a signature in its query."""
    return re.sub(r"(\w+://)(?:[^/\s]*@)?([^\s?]*)(?:\?[^\s\"']*)?", r"\1\2", text)
