"""Set-up for the tests of --device cuda."""

import os

import pytest

from support.command import COMMAND


@pytest.fixture
def module(monkeypatch):
    """Leads the library path of new processes to the module. Without a GPU that is its twin."""
    folder = os.environ.get("CUDA_MODULE_FOLDER", COMMAND.parent / "twin")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}")
