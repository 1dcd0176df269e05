"""Set-up for all Python tests."""

import signal

import pytest


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and Python then leaves it so."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
