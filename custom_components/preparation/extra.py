"""The libraries that only raw scans need."""

from importlib.util import find_spec

from custom_components.errors import CaseRefusedError

_MODULES = ("pydicom", "dcm2niix", "highdicom", "deepbet")
INSTALL = 'install the extra `dicom`: pip install ".[dicom]" in a clone of this project'


class MissingExtraError(CaseRefusedError):
    """The case can be prepared once the libraries are installed."""


def has_extra() -> bool:
    return all(map(find_spec, _MODULES))


def require_extra(task: str) -> None:
    """Refuse ``task``, such as "reading DICOM", unless the libraries are there."""
    if not has_extra():
        raise MissingExtraError(f"{task} needs more libraries; {INSTALL}")
