"""The Python module, on arrays. tests/torch has its torch side."""

import copy
import gc
import itertools
import locale
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import types

import numpy as np
import onnx
import pytest

from api.nets import batches, classifier, regressor
from api.staging import import_quantry
from support import command
from support.builder import Sketch, reference
from support.command import sqnr_db

quantry = import_quantry()
QUIET = {"progress": False, "threads": 1}


@pytest.fixture(scope="module")
def net():
    return classifier()


def outputs_of(result, data):
    return reference(onnx.load_from_string(result.to_bytes()), data)


def test_every_form_of_model_and_data_gives_the_commands_file(tmp_path, net):
    model, _, data = net.write(tmp_path)
    options = ["--mean", "0.1,0.2,0.3", "--bits", "w4a8", "--threads", 1]
    command.quantry("ptq", model, "--data", data, *options, "-o", tmp_path / "q.onnx")
    x = net.data["image"]
    forms = [
        (model, data),
        (str(model), x),
        (model.read_bytes(), {"image": np.asfortranarray(x)}),
        (net.model(), (x.astype(">f8"),)),
        (model, batches(x)),
        (model, [{"image": part} for part in np.split(x, 4)]),
    ]
    for model, data in forms:
        result = quantry.ptq(model, data, mean=(0.1, 0.2, 0.3), bits="w4a8", recipe=None, **QUIET)
        assert result.to_bytes() == (tmp_path / "q.onnx").read_bytes()


def test_a_result_saves_in_any_format_and_as_a_page(tmp_path, net):
    result = quantry.ptq(
        net.model(), net.data, eval=net.data, target="litert", format="tflite", **QUIET
    )
    result.save(tmp_path / "q.tflite")
    result.save_report(tmp_path / "q.html")
    scored = quantry.evaluate(tmp_path / "q.tflite", net.data, against=net.model(), **QUIET)
    assert scored.sqnr_db == pytest.approx(result.sqnr_db, abs=0.01) and result.sqnr_db > 25
    assert quantry.Node("stem", "conv", "npu", "") in result.nodes
    assert "SQNR" in str(result) and '"sqnr_db"' in (tmp_path / "q.html").read_text()


def test_a_result_serves_as_a_model_and_survives_a_copy(net):
    result = quantry.ptq(net.model(), net.data, eval=net.data, **QUIET)
    scored = quantry.evaluate(copy.deepcopy(result), net.data, against=net.model(), **QUIET)
    assert scored.sqnr_db == pytest.approx(result.sqnr_db, abs=0.01)
    with pytest.raises(TypeError, match="to_bytes"):
        pickle.dumps(result)


def test_numbers_keep_their_point_in_a_locale_that_has_a_comma(tmp_path, monkeypatch, net):
    (tmp_path / "source").write_text('LC_NUMERIC\ndecimal_point ","\nEND LC_NUMERIC\n')
    subprocess.run(["localedef", "-c", "--quiet", "-i", tmp_path / "source", tmp_path / "comma"])
    monkeypatch.setenv("LOCPATH", str(tmp_path))

    def summary():
        return str(quantry.ptq(net.model(), net.data, mean=(0.1, 0.2, 0.3), scale=0.5, **QUIET))

    want = summary()
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "comma")
    try:
        assert summary() == want
        assert locale.localeconv()["decimal_point"] == ","
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"targte": "litert"}, "did you mean --target? In Python, that is target="),
        ({"example_input": 0}, "did you mean example_inputs?"),
        ({"target": "litret"}, "litert"),
        ({"epochs": 1}, "belongs to qat"),
        ({"model": b"junk"}, "the model"),
        ({"model": 7}, "a model is a path"),
        ({"data": np.zeros((4, 2, 8, 8))}, "image"),
    ],
)
def test_mistakes_raise_with_the_librarys_message(net, change, said):
    with pytest.raises(quantry.InputError, match=re.escape(said)):
        quantry.ptq(**{"model": net.model(), "data": net.data, **change})


def test_warnings_are_issued_at_the_call():
    s = Sketch()
    x = s.Sigmoid(s.input(4, lo=-3, hi=3))
    s.output(s.Concat(s.Mul(x, 1e4), x, axis=1, name="boxes_and_scores"))
    with pytest.warns(quantry.QuantryWarning, match="boxes_and_scores") as caught:
        result = quantry.ptq(s.model(), s.data, target="neutron-c", **QUIET)
    assert [str(warning.message) for warning in caught] == result.warnings
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        *(("ptq", "PtqOptions"), ("qat", "QatOptions"), ("eval", "EvalOptions")),
        *(("run", "RunOptions"), ("convert", "ConvertOptions"), ("inspect", "InspectOptions")),
    ],
)
def test_the_typed_keywords_are_the_commands_options(function, keywords):
    listed = re.findall(r"^  (?:-o, )?--([a-z-]+)", command.attempt(function, "-h").stdout, re.M)
    options = {name.replace("-", "_") for name in listed} - {"json", "quiet", "help", "data"}
    options.discard("no_labels")  # labels=False
    typed = getattr(quantry._options, keywords).__optional_keys__ - {"example_inputs", "progress"}
    assert typed == options - ({"output"} if function == "run" else set())


def test_an_exception_from_the_progress_function_ends_the_call(net):
    seen = []

    def watch(progress):
        seen.append(progress)
        if progress.phase == "training" and progress.done >= 5:
            raise LookupError

    with pytest.raises(LookupError):
        quantry.qat(net.model(), net.data, steps=10**8, batch=8, progress=watch, threads=1)
    assert seen[-1].done == 5 and seen[-1].loss > 0


def test_other_threads_run_while_the_library_works(net):
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(None)

    def watch(progress):
        if progress.phase != "training":
            ticks.clear()
        if len(ticks) > 10:
            raise LookupError

    other, interval = threading.Thread(target=tick), sys.getswitchinterval()
    other.start()
    sys.setswitchinterval(1000)  # so that `watch` itself never hands the GIL over
    try:
        with pytest.raises(LookupError):
            quantry.qat(net.model(), net.data, steps=10**5, batch=8, progress=watch, threads=1)
    finally:
        sys.setswitchinterval(interval)
        done.set()
        other.join()


def test_a_terminal_gets_a_line_of_progress_that_is_wiped_afterwards(monkeypatch, capsys, net):
    clock = itertools.count()
    monkeypatch.setattr(quantry._progress, "time", types.SimpleNamespace(monotonic=clock.__next__))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    quantry.qat(net.model(), batches(net.data["image"]), steps=9, batch=8, keep="last")
    shown = capsys.readouterr().err
    assert re.search(r"\rreading 24/.*\rtraining 5/9  loss \S+  1\.0/s  0:04 left", shown)
    assert re.search(r"\r +\r$", shown)


def test_ctrl_c_stops_training_and_saves_it(tmp_path, net):
    training = threading.Event()

    def watch(progress):
        if progress.phase == "training" and not training.is_set():
            training.set()
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        quantry.qat(net.model(), net.data, steps=10**5, checkpoint=tmp_path, progress=watch)
    assert any(tmp_path.iterdir()) and threading.active_count() == 1


def train(trainer, x, wanted, steps):
    for rows, target in itertools.islice(itertools.cycle(batches(x, wanted, size=32)), steps):
        (got,) = trainer.forward(rows)
        trainer.backward(2 * (got - target) / got.size)
        trainer.step()


def test_a_loss_of_ones_own_teaches_a_new_task():
    s = regressor()
    x = s.data["x"]
    wanted = x.mean(1, keepdims=True)
    trainer = quantry.prepare(s.model(), x, optimizer="adamw", lr=0.01, steps=400, **QUIET)
    assert sqnr_db(wanted, outputs_of(trainer.convert(), s.data)["y:0"]) < 3
    train(trainer, x, wanted, 400)
    result = trainer.convert()
    assert sqnr_db(wanted, outputs_of(result, s.data)["y:0"]) > 15 and result.steps == 400


def test_a_copy_trains_on_as_the_original_would_and_apart_from_it(net):
    x, wanted = net.data["image"], np.zeros((128, 4))
    original = quantry.prepare(net.model(), x, bn="train", ranges="ema", lr=1e-3, **QUIET)
    train(original, x, wanted, 3)
    twin, at_the_copy = copy.deepcopy(original), original.convert().to_bytes()
    train(original, x, wanted, 3)
    trained = original.convert().to_bytes()
    del original
    gc.collect()
    assert twin.convert().to_bytes() == at_the_copy != trained
    train(twin, x, wanted, 3)
    assert twin.convert().to_bytes() == trained


@pytest.mark.parametrize("ranges", [False, True])
@pytest.mark.parametrize("norms", [False, True])
def test_nothing_moves_once_observers_and_batch_norm_are_both_frozen(net, ranges, norms):
    x, wanted = net.data["image"], np.zeros((128, 4))
    trainer = quantry.prepare(net.model(), x, bn="train", ranges="ema", lr=0, **QUIET)
    train(trainer, x, wanted, 2)
    trainer.freeze_observers(ranges)
    trainer.freeze_batch_norm(norms)
    before = trainer.convert().to_bytes()
    train(trainer, 3 * x, wanted, 2)
    assert (trainer.convert().to_bytes() == before) == (ranges and norms)


def test_passes_in_eval_mode_leave_no_trace_in_training(net):
    x, wanted = net.data["image"], np.zeros((128, 4))
    plain = quantry.prepare(net.model(), x, bn="train", ranges="ema", lr=1e-3, **QUIET)
    validated = copy.deepcopy(plain)
    for trainer in (plain, validated):
        train(trainer, x, wanted, 2)
    (got,) = validated.eval().forward(5 * x[:32])
    assert sqnr_db(outputs_of(plain.convert(), {"image": 5 * x[:32]})["head:0"], got) > 35
    for trainer in (plain, validated.train()):
        train(trainer, x, wanted, 2)
    assert validated.convert().to_bytes() == plain.convert().to_bytes()


def test_a_batch_need_not_fill_the_one_that_the_file_fixes():
    s = classifier(batch=4)
    trainer = quantry.prepare(s.model(), s.data, bn="freeze", **QUIET)
    (got,) = trainer.forward(image=s.data["image"][:6])
    assert sqnr_db(reference(s.model(), s.data)["head:0"][:6], got) > 25
    trainer.backward(np.ones((6, 4)))
    trainer.step()


def test_a_trainer_that_has_diverged_gives_no_model(net):
    trainer = quantry.prepare(net.model(), net.data, optimizer="sgd", lr=1e6, **QUIET)
    (y,) = trainer.forward(net.data)
    trainer.backward(np.full_like(y, 1e30))
    trainer.step()
    with pytest.raises(quantry.InputError, match="has diverged"):
        trainer.convert()


def test_calls_out_of_order_are_refused(net):
    with pytest.raises(quantry.InputError, match="the loop is yours"):
        quantry.prepare(net.model(), net.data, epochs=1)
    trainer = quantry.prepare(net.model(), net.data, **QUIET)
    with pytest.raises(quantry.InputError, match="forward pass first"):
        trainer.backward(np.zeros((2, 4)))
    trainer.forward(net.data["image"][:2])
    with pytest.raises(quantry.InputError, match="backward pass first"):
        trainer.step()
    with pytest.raises(quantry.InputError, match=r"its gradient is \(1, 4\)"):
        trainer.backward(np.zeros((1, 4)))
