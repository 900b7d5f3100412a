"""The `property` marker, and the options that say how hard the properties search."""

import pytest

from lossgap.properties.model import PROFILES


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lossgap")
    group.addoption(
        "--lossgap-profile",
        choices=list(PROFILES),
        default="ci",
        help="how many examples each property tries: nightly is 100 times ci",
    )
    group.addoption(
        "--lossgap-seed", type=int, default=0, help="the seed of the properties' examples"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "property: invariants of the target's real functions")
