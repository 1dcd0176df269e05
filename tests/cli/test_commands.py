"""What each command does, with ONNX Runtime as the judge of its figures."""

import fcntl
import json
import os
import pty
import re
import resource
import signal
import struct
import subprocess
import termios

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from api.nets import classifier, float_classes
from support.builder import Sketch, reference
from support.command import COMMAND, ROOT, attempt, predict, quantry, refusal, sqnr_db


@pytest.fixture
def job(tmp_path):
    """The arguments of a small job, whose files are in tmp_path."""
    return (*classifier().write(tmp_path), "-o", tmp_path / "q.onnx", "--threads", 1)


def test_the_scores_are_those_of_the_file_on_the_eval_data(tmp_path, job):
    pixels = np.random.default_rng(1).integers(0, 256, (200, 3, 8, 8), np.uint8)
    unseen = {"image": (pixels / 255).astype(np.float32)}
    want = reference(job[0], unseen)
    labels = want["head:0"].argmax(1)
    labels[:50] = (labels[:50] + 1) % 4
    np.savez(job[2], image=classifier().data["image"] * 255)
    np.save(tmp_path / "x.npy", pixels)
    np.save(tmp_path / "y.npy", labels)
    x, y, scale = tmp_path / "x.npy", tmp_path / "y.npy", ("--scale", "1/255")

    made = quantry("ptq", *job, *scale, "--bits", "w4a8", "--eval", x, "--eval-labels", y)
    again = quantry("eval", job[4], "--data", x, "--labels", y, *scale, "--against", job[0])
    got = reference(job[4], unseen)
    for result in (made, again):
        assert result["samples"] == 200 and not result["scored_on_fitted_data"]
        assert result["float_accuracy"] == 0.75
        accuracy = (got["head:0"].argmax(1) == labels).mean()
        assert result["accuracy"] == pytest.approx(accuracy, abs=0.011)
        assert result["sqnr_db"] == pytest.approx(sqnr_db(want, got), abs=0.2)
    assert made["files"] == [{"path": str(job[4]), "bytes": job[4].stat().st_size}]


def test_eval_data_does_not_steer_training(tmp_path, job):
    np.save(tmp_path / "wild.npy", 100 * classifier().data["image"])
    files = []
    for extra in ([], ["--eval", tmp_path / "wild.npy"]):
        quantry("qat", *job, "--steps", 10, "--batch", 16, *extra)
        files.append(job[4].read_bytes())
    assert files[0] == files[1]


def test_bad_eval_data_is_found_before_training(tmp_path, job):
    spoilt = classifier().data["image"]
    spoilt[-1] = np.nan
    np.save(tmp_path / "spoilt.npy", spoilt)
    done = attempt("qat", *job, "--steps", 10**9, "--eval", tmp_path / "spoilt.npy", timeout=60)
    assert done.returncode == 2 and "spoilt.npy" in done.stderr and not job[4].exists()


def test_the_summary_sets_float_beside_quantized_and_names_what_stayed_float(tmp_path, job):
    np.save(tmp_path / "y.npy", float_classes(classifier()))
    (tmp_path / "r.yaml").write_text("version: 1\nrules:\n  - {names: [head], float: true}\n")
    done = attempt("ptq", *job, "--labels", tmp_path / "y.npy", "--recipe", tmp_path / "r.yaml")
    assert done.returncode == 0, done.stderr
    for pattern in (
        r"float +quantized\n +accuracy +100\.00% +\d+\.\d\d%",
        r"SQNR +\d+\.\d dB",
        r"size of weights +[\d.]+ k?B +[\d.]+ k?B",
        r"32 samples of \S+data.npz, by a second fit that left them out",
        r"Left in float, 1 node:\n +head \(linear\): ",
        r"Costliest tensors",
        r"Wrote \S+q.onnx",
    ):
        assert re.search(pattern, done.stdout), done.stdout


@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_the_error_by_layer_is_onnx_runtimes_even_after_equalization(tmp_path, effort):
    s = Sketch(rows=32)
    uneven = s.weights(4, 3, 3, 3) * np.reshape([8, 2, 1, 0.5], (4, 1, 1, 1))
    hidden = s.Relu(s.Conv(s.input(3, 8, 8), uneven), name="hidden")
    s.output(s.Conv(hidden, s.weights(2, 4, 1, 1) / np.reshape([8, 2, 1, 0.5], (4, 1, 1))))
    options = ["--effort", effort, "--layers", "-o", tmp_path / "q.onnx"]
    options += ["--eval", tmp_path / "data.npz"]
    layer = quantry("ptq", *s.write(tmp_path), *options)["layers"][1]
    assert layer["name"] == {"fast": "hidden:0", "normal": "hidden:0.equalized"}[effort]

    model = onnx.load(tmp_path / "q.onnx")
    rounded = [node for node in model.graph.node if node.op_type == "Conv"][1].input[0]
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(rounded))
    want, got = s.values(hidden), reference(model, s.data)[rounded]
    if effort == "normal":
        want = want * got.std((0, 2, 3), keepdims=True) / want.std((0, 2, 3), keepdims=True)
    assert layer["sqnr_db"] == pytest.approx(sqnr_db(want, got), abs=0.3)
    assert layer["seen"] == pytest.approx([0, want.max()], rel=0.01)


def test_every_json_key_is_documented(job):
    def keys(tree):
        if isinstance(tree, dict):
            return set(tree).union(*map(keys, tree.values()))
        return set().union(*map(keys, tree)) if isinstance(tree, list) else set()

    results = [quantry("qat", *job, "--steps", 4, "--layers"), quantry("targets", "generic")]
    documented = (ROOT / "docs/command.md").read_text().partition("## JSON")[2]
    assert not keys(results) - set(re.findall(r"`(\w+)`", documented))


def test_a_program_for_no_backend_in_particular_gets_a_warning(tmp_path, job):
    program = ("-o", tmp_path / "q.pt2")
    assert "such as xnnpack" in "".join(quantry("ptq", *job, *program)["warnings"])
    assert "such as xnnpack" in "".join(quantry("convert", job[4], *program)["warnings"])
    assert not quantry("ptq", *job, *program, "--target", "xnnpack")["warnings"]
    assert not quantry("convert", job[0], *program)["warnings"]


def test_a_quantized_model_is_not_quantized_again(tmp_path, job):
    quantry("ptq", *job)
    assert "quantized already" in refusal("ptq", job[4], *job[1:3], "-o", tmp_path / "again.onnx")


def test_inspect_shows_the_same_nodes_before_and_after(job):
    before = quantry("inspect", job[0], "--target", "neutron-c")
    quantry("ptq", *job, "--target", "neutron-c")
    after = quantry("inspect", job[4], "--target", "neutron-c")
    nodes = {node["name"]: node for node in before["nodes"]}
    assert nodes["stem"]["unit"] == nodes["norm"]["unit"] == nodes["relu"]["unit"]
    assert nodes["stem"]["macs"] == 8 * 6 * 6 * 3 * 3 * 3
    assert before["macs"] == after["macs"] == nodes["stem"]["macs"] + 32 * 4

    def placed(result):
        return [(n["name"], n["placement"]) for n in result["nodes"] if "folded" not in n]

    assert placed(before) == placed(after)
    assert not any("scale" in group for group in before["groups"])
    assert all(group["scale"] > 0 for group in after["groups"])


def test_inspect_ends_with_what_stays_on_the_cpu_and_says_a_caveat_once(tmp_path):
    s = Sketch(rows=2, batch=1)
    x = s.conv(s.input(8, 4, 4), 8, 1)
    s.output(s.ConvTranspose(x, s.weights(8, 8, 4, 4), strides=[4, 4], name="too_wide"))
    model = s.write(tmp_path)[0]
    summary = attempt("inspect", model, "--target", "neutron-c").stdout.partition("On the NPU:")[2]
    assert re.search(r"on the CPU, 1 node:\n +too_wide \(conv_transpose\): ", summary)
    assert re.search(r"'too_wide' .* after the NPU's work; .* --outputs", summary)
    assert attempt("inspect", model, "--target", "qnn-htp").stdout.count("SDK decides") == 1


def test_open_sizes_come_from_shape_or_from_each_set_of_data(tmp_path):
    s = Sketch()
    model = s.output(s.conv(s.input(3, 8, 8, name="image"), 4, 1)).model()
    for port in (model.graph.input[0], model.graph.output[0]):
        for axis, name in ((2, "height"), (3, "width")):
            port.type.tensor_type.shape.dim[axis].dim_param = name
    file, *data = s.write(tmp_path)
    onnx.save(model, file)
    assert quantry("inspect", file, "--shape", "image=1x3x10x20")["macs"] == 3 * 4 * 10 * 20

    wider = {"image": np.tile(s.data["image"], 3)}
    np.savez(tmp_path / "wider.npz", **wider)
    out = tmp_path / "q.onnx"
    result = quantry("ptq", file, *data, "--eval", tmp_path / "wider.npz", "--layers", "-o", out)
    measured = sqnr_db(reference(file, wider), reference(out, wider))
    assert result["sqnr_db"] == pytest.approx(measured, abs=0.1)


def test_run_joins_batches_and_stacks_other_outputs(tmp_path):
    s = Sketch(rows=10, batch=4)
    x = s.input(3)
    s.output(s.Neg(x, name="rows"), s.ReduceMax(x, axes=[0], keepdims=0, name="top"))
    s.output(s.ArgMax(x, axis=1, keepdims=0, name="index"))
    got, rows = predict(s.write(tmp_path)[0], s.data), s.data[x]
    np.testing.assert_array_equal(got["rows:0"], -rows)
    np.testing.assert_array_equal(got["index:0"], rows.argmax(1), strict=True)
    assert got["top:0"].shape == (3, 3)
    np.testing.assert_array_equal(got["top:0"][:2], rows[:8].reshape(2, 4, 3).max(1))


def test_state_is_fed_back_and_needs_no_data(tmp_path):
    s = Sketch(rows=20)
    s.output(s.Add(s.input(2, name="x"), s.input(2, name="total"), name="sum"))
    got = predict(s.write(tmp_path)[0], {"x": s.data["x"]}, "--state", "sum:0=total")
    np.testing.assert_allclose(got["sum:0"], s.data["x"].cumsum(0), atol=1e-5)


def test_outputs_cuts_the_graph(tmp_path):
    s = classifier(rows=4)
    got = predict(s.write(tmp_path)[0], s.data, "--outputs", "relu:0", "--samples", 3)
    assert list(got) == ["relu:0"] and sqnr_db(s.values("relu:0")[:3], got["relu:0"]) > 100


def test_dump_holds_the_integers_that_litert_computes(tmp_path, job):
    model, dump = tmp_path / "q.tflite", tmp_path / "dump.npz"
    quantry("ptq", *job, "--target", "litert", "-o", model)
    quantry("run", model, *job[1:3], "--samples", 3, "-o", tmp_path / "o.npz", "--dump", dump)
    litert = Interpreter(
        str(model),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    litert.allocate_tensors()
    (first,), dumped = litert.get_input_details(), dict(np.load(dump))
    litert.set_tensor(first["index"], dumped[first["name"]][2:])
    litert.invoke()
    index = {tensor["name"]: tensor["index"] for tensor in litert.get_tensor_details()}
    assert len(dumped) >= 4
    for name, codes in dumped.items():
        np.testing.assert_array_equal(codes[2:], litert.get_tensor(index[name]), strict=True)


def test_a_search_saves_a_recipe_that_gives_the_same_model(tmp_path, job):
    common, recipe = (*job, "--target", "qnn-htp", "--effort", "fast"), tmp_path / "found.yaml"
    goal = quantry("ptq", *common)["sqnr_db"] + 3
    found = quantry("ptq", *common, "--min-sqnr", goal, "--save-recipe", recipe)
    searched = job[4].read_bytes()
    assert found["goal_met"] and found["sqnr_db"] > goal - 0.5
    quantry("ptq", *common, "--recipe", recipe)
    assert job[4].read_bytes() == searched
    assert quantry("ptq", *common, "--max-size", "0.5KiB")["weight_bytes"] <= 512


def test_names_stay_harmless_text(tmp_path):
    s = Sketch(rows=4)
    s.output(s.linear(s.input(4), 2, name="a\x1b[2J\u009b\u202e\n@@é"))
    model, *data = s.write(tmp_path)
    model.write_bytes(model.read_bytes().replace(b"@@", b"\xff\xc0"))
    for words in (["inspect", model], ["run", model, *data, "-o", "o.npz", "--outputs", "a\x1b"]):
        done = subprocess.run([COMMAND, *words], capture_output=True, cwd=tmp_path)
        said = (done.stdout + done.stderr).decode()
        assert "a?" in said and all(c == "\n" or c.isprintable() for c in said)
    printed = subprocess.run([COMMAND, "inspect", model, "--json"], capture_output=True).stdout
    assert json.loads(printed.decode("ascii"))["nodes"][0]["name"] == "a\x1b[2J\u009b\u202e\n??é"


def endless_training(job, *options, **streams):
    line = [COMMAND, "qat", *job, "--steps", 10**8, "--batch", 8, *options]
    return subprocess.Popen(list(map(str, line)), stdout=subprocess.DEVNULL, **streams)


def test_a_log_gets_plain_lines_and_ctrl_c_says_how_to_go_on(tmp_path, job):
    job[4].write_text("kept")
    state = tmp_path / "state"
    with endless_training(job, "--checkpoint", state, stderr=subprocess.PIPE, text=True) as process:
        line = next((line for line in process.stderr if "loss" in line), "")
        process.send_signal(signal.SIGINT)
        last_words = process.stderr.read()
    assert re.fullmatch(r"training \d+/100000000  loss \S+  lr \S+  \S+/s  [\d:]+ left\n", line)
    assert process.returncode == 1 and "--resume" in last_words
    assert job[4].read_text() == "kept" and any(state.iterdir())


def test_a_terminal_gets_a_bar(job):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    with endless_training(job, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        seen = b""
        while seen.count(b"left") < 2:
            seen += os.read(ours, 1000)
        process.terminate()
    os.close(ours)
    assert re.search(rb"\rtraining \[#* *\] \d+/\d+  loss .* left", seen) and b"\n" not in seen


def test_training_fits_an_address_space_of_4_gib(job):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    done = attempt("qat", *job[:5], "--steps", 2, preexec_fn=limit)
    assert done.returncode == 0, done.stderr
