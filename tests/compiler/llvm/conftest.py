import pytensor
import pytest


@pytest.fixture(autouse=True)
def no_c_compiler():
    """The Python references would otherwise compile their inner graphs with g++, slowly."""
    with pytensor.config.change_flags(cxx=""):
        yield
