"""Running a bundle's config: from the launcher, or as a stage of a chain or a study."""

import difflib
import re
from collections import UserDict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from monai.utils import set_determinism

from custom_components.arguments import Natural, checked
from custom_components.errors import InputError
from custom_components.models.configs import PLACES
from custom_components.models.parsing import literal_component, new_parser
from custom_components.runtime import keep_freed_memory
from custom_components.sites import RunFolder
from custom_components.sites.settings import is_component

_PACKAGE = Path(__file__).parents[1]
#: The folder in which an installed package, or a packed chain, keeps the bundles that come with it.
NESTED = "bundles"
SHIPPED = (_PACKAGE if (_PACKAGE / NESTED).is_dir() else _PACKAGE.parent) / NESTED
#: Read by MONAI, MONAI Label or the launcher, rather than through a reference.
_READ_BY_NAME = {
    *("_meta_", "imports", "initialize", "run", "finalize", "bundle_root", "seed", "network_def", "output"),
    *("displayable_configs", "postprocessing", "post_transforms", "evaluator", "trainer", "train", "chain", "study"),
}
#: The engines whose folder takes new cases.
_GROWING = ("evaluator", "chain")
_COHORT = re.compile(r"custom_components\.[\w.]*Cohort")
_WORDS = {"true": True, "false": False, "null": None}
_SCIENTIFIC = re.compile(r"\d+(\.\d*)?e-\d+")


def prepare(config: dict[str, Any], may_grow: bool = True) -> ConfigParser:
    """Check a config's keys, tell its model, cohort and run folder what they need of it, and set the process up.

    Args:
        may_grow: False makes even a segmentation or a selection all or nothing, as a study's trial must be.
    """
    config = read_literals(config)
    config |= {key: _restore_hashes(config[key]) for key in (*PLACES, "bundle_root") if key in config}
    check_keys(config)
    grows = may_grow and any(item.get("engine") in _GROWING for item in config["run"] if isinstance(item, dict))
    # MONAI resolves and instantiates what is in a dict, but not in a UserDict or an expression.
    filled = config | {"output": config["output"] | {"config": UserDict(config), "grows": grows}}
    if isinstance(cohort := config.get("cohort"), dict) and _COHORT.fullmatch(str(cohort.get("_target_"))):
        filled["cohort"] = {key: f"@{key}" for key in ("output_dir", "allow_missing") if key in config} | cohort
    if "network_def" in config:
        network_def = literal_component(config, "network_def")
        filled["model"] = config["model"] | {"network_def": f"${network_def!r}"}
    parser = new_parser(filled)
    _seed(parser.get_parsed_content("seed"))
    keep_freed_memory()
    return parser


def check_keys(config: Mapping[str, Any]) -> None:
    """Refuse a key that nothing reads, such as a mistyped override, which MONAI would ignore."""
    used = set(_references(config)) | _READ_BY_NAME
    if unknown := [key for key in config if key not in used]:
        settings = [key for key, value in config.items() if key in used - _READ_BY_NAME and not is_component(value)]
        close = difflib.get_close_matches(unknown[0], sorted(used & config.keys()), n=1)
        hint = f"did you mean {close[0]}?" if close else f"its keys are {', '.join(sorted([*settings, 'seed']))}"
        raise InputError(f"this config has no key {unknown[0]}; {hint}")


def read_literals(value: Any) -> Any:
    """The command line leaves ``false`` and ``null`` as text, and YAML ``1e-4``. Give them their meaning.

    The metadata and lists of case names stay as they are.
    """
    if isinstance(value, dict):
        return {key: item if key in ("_meta_", "only") else read_literals(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [read_literals(item) for item in value]
    if isinstance(value, str):
        return float(value) if _SCIENTIFIC.fullmatch(value) else _WORDS.get(value.lower(), value)
    return value


def companion(bundle_root: Path, name: str) -> Path:
    """The bundle ``name`` that a chain runs: inside a packed one, and else beside it."""
    return nested if (nested := bundle_root / NESTED / name).is_dir() else bundle_root.with_name(name)


def stage_parser(
    bundle: Path, configs: Sequence[str], settings: Mapping[str, Any], may_grow: bool = False
) -> ConfigParser:
    """A bundle's ``configs``, by name, with ``settings`` as overrides. None keeps a default."""
    files = [bundle / "configs" / f"{name}.yaml" for name in configs]
    if not bundle.is_dir():
        raise InputError(f"{bundle} is missing; this bundle needs {bundle.name} beside it")
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"there is no config {missing[0]}")
    parser = ConfigParser(ConfigParser.load_config_files(files))
    given = {key: value for key, value in {**settings, "bundle_root": bundle}.items() if value is not None}
    given |= {key: literal_path(str(value)) for key, value in given.items() if isinstance(value, Path)}
    try:
        parser.update(given)
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(f"{files[0]} has no key {error}") from None
    return prepare(parser.get(), may_grow=may_grow)


def run_stage(bundle: Path, configs: Sequence[str], settings: Mapping[str, Any], may_grow: bool = False) -> RunFolder:
    """Run a bundle as the runner would. Finished work is kept, and a run with other inputs or settings is replaced."""
    parser = stage_parser(bundle, configs, settings, may_grow)
    folder: RunFolder = parser.get_parsed_content("output")
    folder.execute(lambda: parser.get_parsed_content(parser["run"][0]["engine"]), is_stage=True)
    return folder


def literal_path(value: Any) -> Any:
    """A ``Path`` for a name with ``#`` or ``::``. In a string, MONAI's parser turns the first into the second."""
    if isinstance(value, str) and re.search("#|::", value) and not value.startswith(("@", "$", "%")):
        return Path(value)
    return value


def _restore_hashes(value: Any) -> Any:
    """A string may have been parsed already, so its ``::`` are taken for ``#``, unless that very path exists."""
    if isinstance(value, list):
        return [_restore_hashes(item) for item in value]
    path = literal_path(value)
    if path is value or "#" in value or path.expanduser().exists():
        return path
    return Path(value.replace("::", "#"))


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _references(item)
    elif isinstance(value, str) and value.startswith(("@", "$", "%")):
        yield from re.findall(r"[@%](\w+)", value)


@checked
def _seed(seed: Natural) -> None:
    set_determinism(seed)
