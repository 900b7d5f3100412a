"""Settings for lossgap's own tests. Scenarios are collected by the plugin in the package."""

import os
import tempfile
import threading
from contextlib import suppress

import hypothesis
import pytest
from lossgap.errors import LossgapError
from lossgap.launch import machine
from lossgap.pytest_plugin import runner_of

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")


def pytest_configure(config):
    """The tests share their runs with each other, and take none from an earlier test run."""
    if "LOSSGAP_STORE" not in os.environ:
        store = tempfile.TemporaryDirectory(prefix="lossgap-store-")
        config.add_cleanup(store.cleanup)
        os.environ["LOSSGAP_STORE"] = store.name


def pytest_collection(session):
    """Collecting takes as long as importing Megatron, so the GPU's tests do both at once."""
    if session.config.option.markexpr == "gpu" and not machine.unmet_need("cuda"):
        gpu = runner_of(session.config).session_or_skip("cuda")
        threading.Thread(target=_warm_up, args=(gpu,), daemon=True).start()


def _warm_up(session):
    # The first test meets the same error, and reports it.
    with suppress(LossgapError):
        session.warm_up()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSGAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSGAP_STORE", str(tmp_path / "store"))
    return tmp_path / "store"
