"""How the command is called: help, refusals, exit statuses, and what it says about itself."""

import re
import subprocess

import pytest

from api.nets import classifier
from support.command import COMMAND, ROOT, attempt, quantry, refusal

COMMANDS = ["ptq", "qat", "eval", "run", "convert", "inspect", "targets"]


def options_of(command):
    return set(re.findall(r"^  (?:-o, )?(--[a-z-]+)", attempt(command, "--help").stdout, re.M))


def test_the_overview_lists_the_commands():
    asked, bare = attempt("--help"), attempt()
    assert (asked.returncode, bare.returncode) == (0, 2)
    assert asked.stdout == bare.stderr
    assert re.findall(r"^  (\w+)  ", asked.stdout, re.M) == COMMANDS


def test_the_version_is_the_projects():
    (version,) = re.findall(
        r"project\(quantry VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text()
    )
    assert attempt("--version").stdout == f"quantry {version}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_wins_over_any_mistake_and_fits_a_terminal(command):
    done = attempt(command, "--no-such-option", "--help")
    assert done.returncode == 0 and done.stdout == attempt("help", command).stdout
    assert max(map(len, done.stdout.splitlines())) <= 100


def test_the_manual_page_and_the_docs_have_every_option():
    options = set().union(*map(options_of, COMMANDS))
    page = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rHY=0"],
        input=attempt("--manual").stdout,
        capture_output=True,
        text=True,
        check=True,
    )
    assert not page.stderr
    for text in (page.stdout, (ROOT / "docs/command.md").read_text()):
        assert set(re.findall(r"--[a-z][a-z-]+", text)) - {"--name"} == options


WRONG_CALLS = [
    ("qta M", "did you mean qat?"),
    ("quantize M", "did you mean ptq?"),
    ("banana M", "`quantry --help` lists them"),
    ("qat M --batch-size 8", "did you mean --batch?"),
    ("qat M --learning-rate 0.1", "did you mean --lr?"),
    ("qat M --num_epochs 1", "did you mean --epochs?"),
    ("ptq M --block_size 8", "did you mean --block-size?"),
    ("ptq M --calibration-data D", "did you mean --data?"),
    ("ptq M --calibr mse", "did you mean --calibrator?"),
    ("ptq M --verbose", "`quantry ptq --help` lists them"),
    ("ptq M D -o q.onnx", "'data.npz' needs an option before it"),
    ("ptq M --data D --labels D --no-labels -o q.onnx", "cannot go together"),
    ("ptq M --data D -o q.onnx --targte x", "did you mean --target?"),
    ("ptq M --data D -o q.onnx --epoch 1", "--epochs belongs to qat"),
    ("inspect M --data D", "--data belongs to ptq, qat, eval and run"),
    ("ptq M --data D -o q.onnx --target ethos-u56", "ethos-u55"),
    ("ptq M --data D -o q.onnx --effort nromal", "did you mean normal?"),
    ("ptq M --data D -o q.onnx --bits 8", "as in w4a8"),
    ("ptq M --data D -o q.onnx --samples 0", "above 0"),
    ("ptq M --data D -o q.onnx --samples 1.5", "a whole number"),
    ("ptq M --data D -o q.onnx --scale 1/0", "--scale takes"),
    ("ptq M --data D -o q.onnx --std 1,0,1", "other than 0"),
    ("ptq M --data D -o q.onnx --mean 0.4 0.5", "commas"),
    ("ptq M --data D -o q.onnx --resize 3x4x5", "240x320"),
    ("ptq M --data D -o q.onnx --bgr=yes", "takes no value"),
    ("ptq M --data -o q.onnx", "--data needs a value"),
    ("ptq M --data D --data D -o q.onnx", "can be given once"),
    ("ptq M -data D -o q.onnx", "two dashes"),
    ("ptq M --data D", "-o FILE"),
    ("ptq M -o q.onnx", "needs --data"),
    ("ptq --data D -o q.onnx", "needs a model"),
    ("ptq M --data D -o q.txt", "q.txt"),
    ("ptq M --data D -o q.onnx -o q.onnx", "twice"),
    ("ptq M --data D -o M", "one of this command's inputs"),
    ("ptq M --data D -o q.onnx --report nowhere/r.html", "nowhere/r.html"),
    ("ptq M --data D -o q.onnx --eval-labels D", "needs --eval"),
    ("ptq M --data D -o q.onnx --state head:1=image", "the nearest is 'head:0'"),
    ("ptq M --data D -o q.onnx --state head:0=image", "the input is float32[1, 3, 8, 8]"),
    ("ptq M --data D -o q.onnx --io int", "needs a .tflite"),
    ("ptq M --data D -o q.onnx --max-size 3kg", "250k"),
    ("ptq M --data D -o q.onnx --without cliping", "clipping"),
    ("qat M --data D -o q.onnx --lr -1", "from 0 up"),
    ("qat M --data D -o q.onnx --lr nan", "takes a number"),
    ("qat M --data D -o q.onnx --steps 1 --epochs 1", "cannot go together"),
    ("qat M --data D -o q.onnx --resume", "needs --checkpoint"),
    ("eval M --data D", "--labels"),
    ("run M --data D -o q.onnx", ".npz"),
    ("run M --data D -o o.npz --dump d.npz", ".tflite"),
    ("convert M -o q.onnx --target litert", "is a float model"),
    ("inspect M --shape 1x3x9x9", "cannot be [1, 3, 9, 9]"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    classifier(rows=8).write(folder)
    (folder / "q.onnx").write_text("kept")
    return folder


@pytest.mark.parametrize(("line", "said"), WRONG_CALLS)
def test_a_wrong_call_is_refused_and_writes_nothing(folder, monkeypatch, line, said):
    monkeypatch.chdir(folder)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    words = [{"M": "float.onnx", "D": "data.npz"}.get(word, word) for word in line.split()]
    assert said in refusal(*words)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_a_result_that_cannot_be_printed_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([COMMAND, "targets"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "standard output" in done.stderr


def test_a_target_is_printed_as_its_file():
    names = [target["name"] for target in quantry("targets")["targets"]]
    assert sorted(names) == sorted(file.stem for file in (ROOT / "targets").glob("*.yaml"))
    assert attempt("targets", "generic").stdout == (ROOT / "targets/generic.yaml").read_text()
