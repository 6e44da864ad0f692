"""JSON values that several handlers share, which refuse to be changed in place."""

from typing import Any, NoReturn

from queuety_async.model.errors import Permanent


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise Permanent(
        "the branches of a fan-out share this large value of the state, so it cannot be changed "
        "in place. Change a copy of it, such as sorted(value) or copy.deepcopy(value)."
    )


class _List(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce_ex__(self, _: Any) -> Any:
        return list, (), None, iter(self)


class _Dict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce_ex__(self, _: Any) -> Any:
        return dict, (), None, None, iter(self.items())


def read_only(value: Any) -> Any:
    """An equal value. What the `copy` module makes of it is plain again."""
    if isinstance(value, list):
        return _List(map(read_only, value))
    if isinstance(value, dict):
        return _Dict(zip(value, map(read_only, value.values()), strict=True))
    return value
