"""Running one bundle from another."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from custom_components.bundling.launcher import prepare
from custom_components.bundling.run_folder import RunFolder
from custom_components.errors import InputError

_PACKAGE = Path(__file__).parents[1]
#: The folder in which an installed package, or a packed chain, keeps the bundles that come with it.
NESTED = "bundles"
SHIPPED = (_PACKAGE if (_PACKAGE / NESTED).is_dir() else _PACKAGE.parent) / NESTED


def companion(bundle_root: Path, name: str) -> Path:
    """The bundle ``name`` that a chain runs: inside a packed one, and else beside it."""
    return nested if (nested := bundle_root / NESTED / name).is_dir() else bundle_root.with_name(name)


def stage_parser(bundle: Path, configs: Sequence[str], settings: Mapping[str, Any]) -> ConfigParser:
    """A bundle's ``configs``, by name, with ``settings`` as overrides. None keeps a default."""
    files = [bundle / "configs" / f"{name}.yaml" for name in configs]
    if not bundle.is_dir():
        raise InputError(f"{bundle} is missing; this bundle needs {bundle.name} beside it")
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"there is no config {missing[0]}")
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
