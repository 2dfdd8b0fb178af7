"""What a component can learn about the run that builds it.

MONAI tells components nothing of their config, so these look up the call stack. Tests pin that behaviour.
"""

import contextlib
import inspect
from pathlib import Path
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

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


def current_config() -> dict[str, Any]:
    """The config that is being instantiated, as written and overridden, without the metadata."""
    return {key: value for key, value in find_caller(ConfigParser).get().items() if key != "_meta_"}


def new_parser(config: dict[str, Any]) -> ConfigParser:
    """A parser that shares the runner's index of MONAI's components, which each would otherwise build anew."""
    parser = ConfigParser(config)
    with contextlib.suppress(InputError):
        parser.locator = find_caller(ConfigParser).locator
    return parser


def literal_component(parser: ConfigParser, key: str) -> dict[str, Any]:
    """A component's config with its references filled in, so that it can stand alone in another file."""

    def literal(value: Any, at: str) -> Any:
        if isinstance(value, dict):
            return {name: literal(item, f"{at}::{name}") for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [literal(item, f"{at}::{index}") for index, item in enumerate(value)]
        return parser.get_parsed_content(at) if isinstance(value, str) and "@" in value else value

    return literal(parser[key], key)
