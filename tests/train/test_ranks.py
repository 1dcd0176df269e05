"""Data-parallel training on two ranks of this machine."""

import os
import signal
import subprocess

import numpy as np
import pytest

from support.builder import reference
from support.command import COMMAND, mpirun_line, quantry, sqnr_db
from support.fitting import await_saves, classifier


def on_two_ranks(*job):
    subprocess.run(mpirun_line([COMMAND, *job], [COMMAND, *job]), check=True, timeout=120)


@pytest.mark.parametrize("options", [["--bn", "train", "--ranges", "ema"], ["--ranges", "learn"]])
def test_two_ranks_train_the_model_that_one_does(tmp_path, options):
    """At 16 bits, so that the order of a sum cannot turn into another code."""
    s = classifier(64)
    np.save(tmp_path / "y.npy", np.arange(64) % 4)
    job = ["qat", *s.write(tmp_path), "--labels", tmp_path / "y.npy", "--threads", 1, *options]
    job += ["--target", "generic", "--bits", "w16a16", "--effort", "fast", "--keep", "last"]
    job += ["--optimizer", "sgd", "--lr", 0.05, "--batch", 16, "--steps", 12]
    quantry(*job, "-o", tmp_path / "one.onnx")
    on_two_ranks(*job, "-o", tmp_path / "two.onnx")
    one, two = (reference(tmp_path / name, s.data) for name in ("one.onnx", "two.onnx"))
    assert sqnr_db(reference(s.model(), s.data), one) < 20  # training went somewhere
    assert sqnr_db(one, two) > 55


def test_a_lost_rank_ends_the_job_and_leaves_a_checkpoint_to_resume(tmp_path):
    job = ["qat", *classifier(96).write(tmp_path), "--bits", "w4a8", "--threads", 1]
    job += ["--batch", 8, "--steps", 2000, "--checkpoint-every", 50, "--keep", "last"]
    on_two_ranks(*job, "--checkpoint", tmp_path / "whole", "-o", tmp_path / "whole.onnx")

    job += ["--checkpoint", tmp_path / "parts", "--resume", "-o", tmp_path / "parts.onnx"]
    telling_its_pid = ["sh", "-c", 'echo $$ >pid; exec "$@"', "sh", COMMAND, *job]
    process = subprocess.Popen(mpirun_line([COMMAND, *job], telling_its_pid), cwd=tmp_path)
    await_saves(process, tmp_path / "parts/checkpoint")
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    assert process.wait(60) != 0 and not (tmp_path / "parts.onnx").exists()

    on_two_ranks(*job)
    assert (tmp_path / "parts.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
