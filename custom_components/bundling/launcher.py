"""The one item of every config's ``run``: check the settings, run the engine, and end clearly."""

import gc
import logging
import sys

from monai.bundle import ConfigWorkflow

from custom_components import distributed
from custom_components.bundling.caller import find_caller
from custom_components.bundling.command_line import as_typed
from custom_components.errors import InputError, find_cause, is_out_of_memory, summarise_problems
from custom_components.workflows.stages import prepare

logger = logging.getLogger(__name__)


def launch(engine: str) -> None:
    """Run the engine with the config id ``engine`` in the run folder ``output``.

    Raises:
        SystemExit: with one line, for anything that is the user's to fix, or with the list of refused cases.
    """
    if not gc.get_freeze_count():
        gc.freeze()  # The collector would spend over a second on the objects of MONAI's imports, most of it at exit.
    try:
        distributed.join()
        if distributed.rank():
            logging.getLogger("custom_components").setLevel(logging.ERROR)
        parser = prepare(as_typed(find_caller(ConfigWorkflow).parser.get(), sys.argv))
        output = parser.get_parsed_content("output")
        output.execute(lambda: parser.get_parsed_content(engine))
        logger.info("Results: %s", output.path)
    except KeyboardInterrupt:
        raise SystemExit("interrupted; the same command resumes") from None
    except Exception as error:
        if is_out_of_memory(error):
            raise SystemExit("error: out of memory; with more, the same command resumes") from None
        cause = find_cause(error, InputError) or find_cause(error, OSError) or _refused_setting(error)
        if cause is None:
            raise
        raise SystemExit(f"error: {' '.join(str(cause).split())}") from None
    if (problems := output.problems) and not distributed.rank():
        raise SystemExit(f"error: {len(problems)} of the cases could not be used:\n{summarise_problems(problems)}")


def _refused_setting(error: BaseException) -> str | None:
    """A component of MONAI's or torch's that rejects its arguments."""
    cause = error.__cause__
    if cause is None or not str(error).startswith("Failed to instantiate"):
        return None
    if isinstance(cause, TypeError | ValueError):
        return f"{str(error).split(' with keywords')[0]}: {cause}"
    return _refused_setting(cause)
