"""MONAI only warns about a ``_target_`` that it cannot call, and then succeeds without doing anything."""

import importlib
import inspect
import pkgutil
import pydoc
from types import ModuleType

import pytest
from monai.bundle import ComponentLocator, ConfigParser

import custom_components
from tests.support import ROOT

CONFIGS = [
    path
    for pattern in ("bundles/*/configs/*", "tests/stored/**/configs/*", "benchmarks/*")
    for path in sorted(ROOT.glob(pattern))
    if path.suffix in (".yaml", ".json") and path.stem != "metadata"
]
PACKAGES = ["custom_components"] + [
    module.name for module in pkgutil.walk_packages(custom_components.__path__, "custom_components.") if module.ispkg
]
LOCATOR = ComponentLocator()


def components(value):
    if isinstance(value, dict) and "_target_" in value:
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from components(item)


def test_the_shipped_and_the_stored_configs_are_found():
    assert {path.relative_to(ROOT).parts[0] for path in CONFIGS} == {"bundles", "tests", "benchmarks"}


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_every_target_is_callable_with_its_arguments(path):
    for component in components(ConfigParser.load_config_file(path)):
        name = component["_target_"]
        module = None if "." in name else LOCATOR.get_component_module_name(name)
        target = pydoc.locate(f"{module}.{name}" if module else name)
        assert callable(target), name
        inspect.signature(target).bind_partial(**{key: None for key in component if not key.startswith("_")})


@pytest.mark.parametrize("name", PACKAGES)
def test_no_submodule_shares_its_name_with_something_else_in_its_package(name):
    """From Python 3.12, MONAI finds the submodule."""
    package = importlib.import_module(name)
    for module in pkgutil.iter_modules(package.__path__):
        assert module.name not in getattr(package, "__all__", ())
        assert isinstance(vars(package).get(module.name, package), ModuleType), module.name
