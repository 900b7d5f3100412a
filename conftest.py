"""Settings for lossgap's own tests. Scenarios are collected by the plugin in the package."""

import hypothesis
import pytest

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSGAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
