"""Set-up for all Python tests."""

import signal

import pytest

from api.staging import import_quantry


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and Python then leaves it so."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart(session):
    """pytest-xdist rebuilds workers' warnings in the main process, which must know ours."""
    if session.config.pluginmanager.has_plugin("dsession"):
        import_quantry()
