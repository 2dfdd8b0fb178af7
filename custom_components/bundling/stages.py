"""Running one bundle from another."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from custom_components.bundling.launch import prepare
from custom_components.bundling.run_folder import RunFolder
from custom_components.errors import InputError


def stage_parser(bundle: Path, configs: Sequence[str], settings: Mapping[str, Any]) -> ConfigParser:
    """A bundle's ``configs``, by name, with ``settings`` as overrides. None keeps a default."""
    files = [bundle / "configs" / f"{name}.yaml" for name in configs]
    if not files[0].is_file():
        raise InputError(f"{files[0]} is missing; this bundle needs {bundle.name} beside it")
    parser = ConfigParser(ConfigParser.load_config_files(files))
    given = {key: value for key, value in {**settings, "bundle_root": bundle}.items() if value is not None}
    try:
        parser.update({key: str(value) if isinstance(value, Path) else value for key, value in given.items()})
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(f"{files[0]} has no key {error}") from None
    return prepare(parser.get())


def run_stage(bundle: Path, configs: Sequence[str], settings: Mapping[str, Any]) -> RunFolder:
    """Run a bundle as the runner would. A finished run is kept, and one with other inputs or settings is replaced."""
    parser = stage_parser(bundle, configs, settings)
    folder: RunFolder = parser.get_parsed_content("output")
    folder.execute(lambda: parser.get_parsed_content(parser["run"][0]["engine"]), replace_others=True)
    return folder
