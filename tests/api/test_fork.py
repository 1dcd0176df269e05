"""OpenMP's threads do not survive a fork."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import os, signal, sys
from api.staging import import_quantry
from support.fitting import classifier
quantry, s = import_quantry(), classifier(16)
def job():
    model, x = s.model().SerializeToString(), s.data["in0"]
    quantry.prepare(model, x, threads=2, effort="fast", progress=False).forward(x)
job()
if os.fork() == 0:
    signal.alarm(60)
    job()
    os._exit(0)
job()
sys.exit(os.wait()[1] != 0)
"""


def test_a_forked_child_and_its_parent_go_on():
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], check=True)
