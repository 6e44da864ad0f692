"""Warn when the result of a call that changes nothing in place is thrown away."""

import sys
import warnings
import weakref
from typing import Any


class Immutable:
    """Its calls return new objects. Whatever uses one sets `_unused` to False."""

    __slots__ = ("__weakref__", "_origins", "_unused")

    def __init__(self) -> None:
        # A chain of weak references to the objects that this one came from.
        self._origins: tuple[Any, ...] = ()
        self._unused = False

    def _came_from(self, origin: "Immutable") -> None:
        self._origins = (origin._origins, weakref.ref(origin))
        self._unused, origin._unused = True, False

    def _discarded(self) -> str:
        """The warning."""
        raise NotImplementedError

    def __del__(self) -> None:
        # Dropped while its origin is kept: someone took a call to change that origin.
        link = self._origins if self._unused and not sys.is_finalizing() else ()
        while link:
            link, origin = link
            if origin() is not None:
                warnings.warn(self._discarded(), RuntimeWarning, stacklevel=2)
                break
