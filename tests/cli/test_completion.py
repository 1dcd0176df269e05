"""Completion, as each shell does it when Tab is pressed on a terminal."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest

from support.command import COMMAND, ROOT

SHELLS = {
    "bash": (["bash", "--norc", "-i"], f"source {ROOT}/packaging/quantry.bash"),
    "zsh": (["zsh", "-f", "-i"], "fpath=($PWD $fpath); autoload compinit; compinit -u -D"),
}

TYPED_AND_COMPLETED = [
    ("q", "qat"),
    ("help insp", "help inspect"),
    ("qat net.onnx --checkpoint-e", "qat net.onnx --checkpoint-every"),
    ("ptq net.onnx --checkpoint-e", "ptq net.onnx --checkpoint-e"),
    ("ptq --effort n", "ptq --effort normal"),
    ("ptq --target gen", "ptq --target generic"),
    ("ptq --target=gen", "ptq --target=generic"),
    ("targets gen", "targets generic"),
    ("ptq --data sam", "ptq --data samples.npy"),
    ("ptq --data=sam", "ptq --data=samples.npy"),
]


def read_until(terminal, pattern):
    seen = ""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096).decode()
    return found


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_options_choices_and_files(tmp_path, shell):
    (tmp_path / "samples.npy").touch()
    shutil.copy(ROOT / "packaging/quantry.zsh", tmp_path / "_quantry")
    line, set_up = SHELLS[shell]
    env = {"PATH": f"{COMMAND.parent}:{os.defpath}", "TERM": "xterm", "HOME": str(tmp_path)}
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    process = subprocess.Popen(line, cwd=tmp_path, env=env, **streams)
    try:
        os.write(ours, f'{set_up}; say() {{ shift; echo "<""<$*>>"; }}; say it ready\n'.encode())
        read_until(ours, "<<ready>>")
        for typed, completed in TYPED_AND_COMPLETED:
            # Ctrl-A goes to the start of the line, to have it printed and not run.
            os.write(ours, f"quantry {typed}\t\x01say \n".encode())
            assert read_until(ours, "<<(.*)>>")[1] == completed
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
