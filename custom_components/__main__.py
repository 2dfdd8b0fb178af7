"""``python -m custom_components``: the commands that are no bundle's. Each is imported only when it is wanted."""

import logging
import pkgutil
import sys
from typing import Any

import fire
from fire.decorators import SetParseFn

from custom_components.errors import InputError, find_cause

COMMANDS = {
    "review": "custom_components.review.command:review",
    "pack": "custom_components.bundling.pack:pack",
    "label": "custom_components.label_app.server:label",
    "summarise": "custom_components.workflows.summarise:summarise",
}


def load(name: str) -> Any:
    """The command, which takes the names of files and cases as they were typed."""
    command = pkgutil.resolve_name(COMMANDS[name])
    if name == "review":  # It answers before MONAI, which `bundling` imports, has loaded.
        return SetParseFn(str, "output_dir", "dataset_dir")(command)
    from custom_components.bundling.command_line import NAMES, read_name

    return SetParseFn(read_name, *NAMES)(command)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    try:
        wanted = [name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS
        fire.Fire({name: load(name) for name in wanted}, name="python -m custom_components")
    except Exception as error:
        if cause := find_cause(error, InputError) or find_cause(error, OSError):
            raise SystemExit(f"error: {cause}") from None
        raise


if __name__ == "__main__":
    main()
