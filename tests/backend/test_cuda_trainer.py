"""The Python Trainer with device="cuda", beside the CPU's. Without a GPU it gets the twin."""

import copy
import multiprocessing

import numpy as np
import pytest

from api.staging import import_quantry
from support.builder import Sketch
from support.command import sqnr_db
from support.fitting import classifier

quantry = import_quantry()


class OnGpu:
    """Says that it is a GPU's, and counts how often it is fetched to the host."""

    fetches = 0

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self):
        return self.array.__dlpack__()

    def __mul__(self, factor):
        with np.errstate(invalid="ignore"):
            return self.array * factor

    def __array__(self, dtype=None, copy=None):
        OnGpu.fetches += 1
        return self.array


@pytest.fixture
def with_module(module):
    """Calls a function in a process that finds the module."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        yield lambda function, *arguments: pool.apply_async(function, arguments).get(120)


def start(device, **options):
    s = classifier(32)
    (x,) = s.data.values()
    options |= {"target": "generic", "bits": "w16a16", "effort": "fast", "bn": "train"}
    options |= {"optimizer": "sgd", "lr": 0.05, "progress": False}
    return quantry.prepare(s.model(), x, device=device, **options), x


def train(device, wrap, options):
    """The state must survive another batch size, frozen ranges and a copy."""
    trainer, x = start(device, **options)
    (first,) = trainer.eval().forward(x)
    trainer.train()
    for step, size in enumerate([8, 8, 8, 8, 5, 5, 8, 8]):
        (y,) = trainer.forward(wrap(x[step : step + size]))
        trainer.backward(wrap((y - 1) / np.float32(size)))
        trainer.step()
        if step == 2:
            trainer.freeze_observers()
        if step == 6:
            trainer = copy.deepcopy(trainer)
    (last,) = quantry.run(trainer.convert(), x).values()
    return first, last, OnGpu.fetches


class WithoutArithmetic(OnGpu):
    __mul__ = None


def column_major(array):
    return OnGpu(np.asfortranarray(array))


def in_double(array):
    return OnGpu(array.astype(np.float64))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "wrap,options,fetches",
    [
        (np.asarray, {}, 0),
        (OnGpu, {}, 0),
        (OnGpu, {"scale": 0.5}, 8),  # the inputs, but not the gradients
        (column_major, {}, 16),
        (in_double, {}, 16),
        (WithoutArithmetic, {}, 16),
    ],
)
def test_tensors_pass_the_host_by_unless_it_must_convert_them(with_module, wrap, options, fetches):
    first, want, _ = train("cpu", np.asarray, options)
    _, got, fetched = with_module(train, "cuda", wrap, options)
    assert sqnr_db(first, want) < 20  # training went somewhere
    assert sqnr_db(want, got) > 50 and fetched == fetches


def train_table(device):
    """Which rows of an embedding table a step on the tokens 3 and 5 moves."""
    s = Sketch(rows=32, batch=1)
    x = s.Gather(s.random.normal(size=(8, 8)), s.input(2, lo=0, hi=8, dtype=np.int64))
    s.output(x)
    options = {"target": "generic", "bits": "w16a16", "optimizer": "sgd", "lr": 0.1}
    trainer = quantry.prepare(s.model(), s.data, device=device, progress=False, **options)
    every_token = np.arange(8).reshape(4, 2)
    (before,) = trainer.forward(every_token)
    (y,) = trainer.forward(OnGpu(np.array([[3, 5]])))
    trainer.backward(OnGpu(y))
    trainer.step()
    (after,) = trainer.forward(every_token)
    return np.flatnonzero(abs(after - before).reshape(8, 8).max(1) > 0.01).tolist()


def test_the_backward_pass_sees_the_forward_passes_inputs(with_module):
    assert with_module(train_table, "cuda") == [3, 5]


def send_infinity(as_gradient):
    trainer, x = start("cuda")
    (y,) = trainer.forward(OnGpu(x if as_gradient else np.full_like(x, np.inf)))
    trainer.backward(OnGpu(np.full_like(y, np.inf)))


@pytest.mark.parametrize("as_gradient,message", [(False, "holds infinity"), (True, "not finite")])
def test_a_tensor_that_is_not_finite_is_refused(with_module, as_gradient, message):
    with pytest.raises(quantry.InputError, match=message):
        with_module(send_infinity, as_gradient)
