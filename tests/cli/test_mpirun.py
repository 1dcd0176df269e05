"""The command under mpirun, on this machine: who speaks, and how a failure ends the job."""

import json
import os
import shutil
import subprocess

import pytest

from api.nets import classifier
from api.staging import BUILD, shell
from support.command import COMMAND, mpirun_line


@pytest.fixture
def job(tmp_path):
    options = ["--steps", 4, "--batch", 16, "--threads", 1, "-o", tmp_path / "q.onnx", "--json"]
    return ["qat", *classifier().write(tmp_path), *options]


def mpirun(*programs):
    return subprocess.run(mpirun_line(*programs), capture_output=True, text=True, timeout=120)


def test_an_installed_command_finds_its_module_and_rank_0_alone_prints(tmp_path, job):
    shell("cmake", "--install", BUILD, "--prefix", tmp_path / "tree")
    program = [tmp_path / "tree/bin/quantry", *job]
    done = mpirun(program, program)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ranks"] == 2 and (tmp_path / "q.onnx").exists()


def test_a_mistake_is_reported_once(job):
    program = [COMMAND, *job, "--labels", "missing.npy"]
    done = mpirun(program, program)
    assert done.returncode == 2 and done.stderr.count("missing.npy") == 1


def test_a_failure_of_another_rank_ends_the_job(tmp_path, job):
    done = mpirun([COMMAND, *job], [COMMAND, *job, "--labels", "missing.npy"])
    assert done.returncode == 2 and "rank 1: missing.npy" in done.stderr
    assert not (tmp_path / "q.onnx").exists()


def test_the_command_needs_mpi_only_under_mpirun(tmp_path, job):
    alone = shutil.copy(COMMAND, tmp_path)
    assert "libmpi" not in shell("ldd", alone)
    assert json.loads(shell(alone, *job))["ranks"] == 1
    launched = os.environ | {"OMPI_COMM_WORLD_SIZE": "2"}
    done = subprocess.run([alone, *map(str, job)], capture_output=True, text=True, env=launched)
    assert done.returncode == 2 and "libopenmpi-dev" in done.stderr
