"""The errors that are the user's to fix. The runner prints them as one line, with no traceback."""

from collections.abc import Collection
from typing import TypeVar

_Error = TypeVar("_Error", bound=BaseException)


class InputError(ValueError):
    """A setting, folder or model cannot be used. The message names the cause."""


class CaseRefusedError(InputError):
    """One case cannot be used. The other cases of a run go on."""


def check_choice(key: str, value: object, choices: Collection[str]) -> None:
    """Refuse a ``value`` of the setting ``key`` that is not among ``choices``, and list them."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{key} is {value!r}; choose from {', '.join(choices)}")


def find_cause(error: BaseException | None, kind: type[_Error]) -> _Error | None:
    """The first ``kind`` in the chain of causes of ``error``: MONAI wraps what components and transforms raise."""
    while error is not None and not isinstance(error, kind):
        error = error.__cause__
    return error


def is_out_of_memory(error: BaseException | None) -> bool:
    """NumPy raises ``MemoryError``; torch has only its message."""
    while error is not None:
        if isinstance(error, MemoryError) or any(text in str(error) for text in ("allocate memory", "out of memory")):
            return True
        error = error.__cause__
    return False
