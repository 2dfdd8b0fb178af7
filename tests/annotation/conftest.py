import pytest

pytest.register_assert_rewrite("tests.annotation.site")


@pytest.fixture
def site(tmp_path):
    from tests.annotation.site import Site

    return Site(tmp_path)
