"""Finding the running bundle. MONAI tells components nothing of their config, so this looks up the call stack."""

import inspect
from pathlib import Path
from typing import TypeVar

from monai.bundle import ConfigWorkflow

from custom_components.errors import InputError

_Caller = TypeVar("_Caller")


def find_caller(kind: type[_Caller]) -> _Caller:
    """The innermost ``kind`` that has a method running."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(frame.f_locals.get("self"), kind):
            return frame.f_locals["self"]
        frame = frame.f_back
    raise InputError(f"this config is not being run by a {kind.__name__}; set bundle_root to the bundle's folder")


def bundle_root() -> str:
    """The folder of the running bundle, wherever it is run from."""
    return str(Path(find_caller(ConfigWorkflow).config_root_path).resolve().parent)
