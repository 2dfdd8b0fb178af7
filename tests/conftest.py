import os

import pytest
from hypothesis import HealthCheck, settings

from custom_components.cases import write_phantoms
from custom_components.runtime import PRECISION_VARIABLE

# Results must not depend on whether this processor has bfloat16. The tests of bfloat16 ask for it.
os.environ[PRECISION_VARIABLE] = "float32"

settings.register_profile(
    "quick", derandomize=True, max_examples=20, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """A folder of three labelled phantoms at 4 mm. Tests must not change it."""
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder, 3, seed=10, spacing=4)
    return folder
