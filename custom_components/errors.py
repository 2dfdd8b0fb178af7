"""The errors that are the user's to fix. The runner prints them as one line, with no traceback."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypeVar

_Error = TypeVar("_Error", bound=BaseException)
_MAX_LINES = 25
#: A path up to its file's ending, or a word with a slash or a digit. A sequence's name is part of the cause.
_PARTICULARS = re.compile(r"/.*?\.(nii|nrrd|nhdr|mh[ad]|hdr|img)\S*|(?<!\S)(?!T[12]c?\b)\S*[\d/\\]\S*")


class InputError(ValueError):
    """A setting, folder or model cannot be used. The message names the cause."""


class CaseRefusedError(InputError):
    """One case cannot be used. The run continues with the others."""


def check_choice(key: str, value: object, choices: Collection[str]) -> None:
    """Refuse a ``value`` of the setting ``key`` that is not among ``choices``, and list them."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{key} is {value!r}; choose from {', '.join(choices)}")


def counted(count: int, noun: str) -> str:
    """For messages.

    >>> counted(1, "case"), counted(0, "new slice")
    ('1 case', '0 new slices')
    """
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def summarise_problems(problems: Mapping[str, str]) -> str:
    """Indented lines of ``name: message``, at most 25 however many cases there are.

    Messages that differ only in names, paths and numbers have one cause. If there are too many to list, each cause
    gets one example and a count, the commonest first.
    """
    if len(problems) <= _MAX_LINES:
        return "\n".join(f"  {name}: {message}" for name, message in problems.items())
    causes = defaultdict(list)
    for name, message in problems.items():
        causes[_PARTICULARS.sub("", message.replace(name, "0"))].append(name)
    groups = sorted(causes.values(), key=len, reverse=True)
    shown, hidden = groups[: _MAX_LINES // 2], groups[_MAX_LINES // 2 :]
    lines = []
    for first, *others in shown:
        lines.append(f"  {first}: {problems[first]}")
        if others:
            lines.append(
                f"    and likewise {len(others):,} more: {', '.join(others[:3])}{', ...' if others[3:] else ''}"
            )
    if hidden:
        lines.append(f"  and {sum(map(len, hidden)):,} more, for other causes")
    return "\n".join(lines)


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
