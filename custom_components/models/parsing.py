"""MONAI's config parser, used as a plain library."""

import copy
from collections.abc import Mapping
from typing import Any

from monai.bundle import ComponentLocator, ConfigParser
from torch import nn


class _Locator(ComponentLocator):
    """Indexing MONAI's components is slow, and a full name needs no index."""

    def get_component_module_name(self, name: str) -> list[str] | str | None:
        return None if "." in name else super().get_component_module_name(name)


def new_parser(config: Mapping[str, Any]) -> ConfigParser:
    parser = ConfigParser(dict(config))
    parser.locator = _Locator()
    return parser


def build_network(network_def: Mapping[str, Any]) -> nn.Module:
    return new_parser({"network": copy.deepcopy(dict(network_def))}).get_parsed_content("network")


def literal_component(config: Mapping[str, Any], key: str) -> dict[str, Any]:
    """A component's config with its references filled in, so that it can stand alone in another file."""
    parser = new_parser(config)

    def literal(value: Any, at: str) -> Any:
        if isinstance(value, dict):
            return {name: literal(item, f"{at}::{name}") for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [literal(item, f"{at}::{index}") for index, item in enumerate(value)]
        return parser.get_parsed_content(at) if isinstance(value, str) and "@" in value else value

    return literal(config[key], key)
