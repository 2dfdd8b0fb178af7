"""The one item of every config's ``run``: check the settings, run the engine, and end clearly."""

import difflib
import json
import logging
import re
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow
from monai.utils import set_determinism

from custom_components import distributed
from custom_components.arguments import Natural, checked
from custom_components.bundling.workflow import find_caller, literal_component, new_parser
from custom_components.errors import InputError, find_cause, is_out_of_memory
from custom_components.runtime import keep_freed_memory

logger = logging.getLogger(__name__)
#: Read by MONAI itself rather than through a reference.
_RUNNER_KEYS = {"_meta_", "imports", "initialize", "finalize", "bundle_root", "seed", "displayable_configs"}
_WORDS = {"true": True, "false": False, "null": None}
_SCIENTIFIC = re.compile(r"\d+(\.\d*)?e-\d+")


def launch(engine: str) -> None:
    """Run the engine with the config id ``engine`` in the run folder ``output``.

    Raises:
        SystemExit: with one line, for anything that is the user's to fix, or with the list of refused cases.
    """
    try:
        distributed.join()
        if distributed.rank():
            logging.getLogger("custom_components").setLevel(logging.ERROR)
        parser = prepare(find_caller(ConfigWorkflow).parser.get())
        parser.get_parsed_content("cohort").announce_problems(parser.get_parsed_content("allow_missing"))
        output = parser.get_parsed_content("output")
        output.execute(lambda: parser.get_parsed_content(engine))
        logger.info("Results: %s", output.path)
    except KeyboardInterrupt:
        raise SystemExit("interrupted; the same command goes on from here") from None
    except Exception as error:
        if is_out_of_memory(error):
            raise SystemExit("error: out of memory; with more, the same command goes on from here") from None
        cause = find_cause(error, InputError) or find_cause(error, OSError) or _refused_setting(error)
        if cause is None:
            raise
        raise SystemExit(f"error: {' '.join(str(cause).split())}") from None
    if (problems := output.problems) and not distributed.rank():
        lines = [f"  {name}: {reason}" for name, reason in problems.items()]
        raise SystemExit("\n".join([f"error: {len(problems)} of the cases could not be used:", *lines]))


def prepare(config: dict[str, Any]) -> ConfigParser:
    """Check a config's keys, and set the process up for running it."""
    parser = new_parser(read_literals(config))
    check_keys(parser.get())
    if str(parser.get("model#_target_")).endswith("model_to_train"):  # MONAI would instantiate a plain dict.
        parser["model#network_def"] = "$" + repr(literal_component(new_parser(parser.get()), "network_def"))
    _seed(parser.get_parsed_content("seed"))
    keep_freed_memory()
    return parser


def check_keys(config: dict[str, Any]) -> None:
    """Refuse a setting that nothing reads, such as a mistyped override, which MONAI would ignore."""
    used = set(re.findall(r"[@%](\w+)", json.dumps(config, default=str))) | _RUNNER_KEYS
    for key, value in config.items():
        if key not in used and "_target_" not in str(value):
            settings = sorted(
                name for name in used - _RUNNER_KEYS if "_target_" not in str(config.get(name, "_target_"))
            )
            close = difflib.get_close_matches(key, sorted(used), n=1)
            hint = f"did you mean {close[0]}?" if close else f"its keys are {', '.join(settings)}"
            raise InputError(f"this config has no key {key}; {hint}")


def read_literals(value: Any) -> Any:
    """The command line leaves ``false`` and ``null`` as text, and YAML ``1e-4``. Give them their meaning.

    The metadata and a cohort's list of case names stay as they are.
    """
    if isinstance(value, dict):
        return {key: item if key in ("_meta_", "only") else read_literals(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [read_literals(item) for item in value]
    if isinstance(value, str):
        return float(value) if _SCIENTIFIC.fullmatch(value) else _WORDS.get(value.lower(), value)
    return value


@checked
def _seed(seed: Natural) -> None:
    set_determinism(seed)


def _refused_setting(error: BaseException) -> str | None:
    """A component of MONAI's or torch's that rejects its arguments."""
    cause = error.__cause__
    if isinstance(cause, TypeError | ValueError) and str(error).startswith("Failed to instantiate"):
        return f"{str(error).split(' with keywords')[0]}: {cause}"
    return None
