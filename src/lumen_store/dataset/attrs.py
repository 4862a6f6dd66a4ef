"""A reader's `attrs`, which refuse a change that would not be saved."""

from typing import Any, NoReturn


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        "A reader's attrs are read-only. To save a value in the store, call "
        'Writer(path, mode="append", attrs={...}).close(). For a copy to change, call copy.deepcopy(reader.attrs).'
    )


class _ReadOnlyDict(dict[str, object]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


class _ReadOnlyList(list[object]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)


def read_only(value: Any) -> Any:
    """Return JSON whose dicts and lists, at any depth, can't be changed. They are still dicts and lists."""
    if isinstance(value, dict):
        return _ReadOnlyDict({key: read_only(item) for key, item in value.items()})
    return _ReadOnlyList(map(read_only, value)) if isinstance(value, list) else value
