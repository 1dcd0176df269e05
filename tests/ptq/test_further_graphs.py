"""--also gives a prefill and a decode graph the fit of a graph without a cache."""

import numpy as np
import onnx
import pytest

from plan.written import Written
from support.builder import Sketch, reference
from support.command import quantry, refusal, sqnr_db

WORDS, WIDTH, HEADS, LENGTH, LAYERS = 64, 32, 2, 8, 2
SIZE = WIDTH // HEADS
HTP = ["--target", "qnn-htp", "--threads", 1]


def decoder(tokens, past=None, seed=0, squash=False, key_scaled=None):
    """With `past`, a cache of that length comes in, with a mask, and the new entries go out."""
    s, numbers = Sketch(rows=32, batch=1), np.random.default_rng(seed)
    table = numbers.normal(size=(WORDS, WIDTH)) * numbers.uniform(0.3, 1, (WORDS, 1))
    x = s.Gather(table, s.input(tokens, lo=0, hi=WORDS, dtype=np.int64, name="ids"))
    if past is None:
        keep = np.tril(np.ones((tokens, tokens), bool))
    else:
        keep = s.input(1, tokens, past + tokens, dtype=bool, name="keep")

    def project(x):
        loudness = numbers.permutation(np.geomspace(0.3, 2, WIDTH))
        return s.MatMul(x, numbers.normal(size=(WIDTH, WIDTH)) * loudness / WIDTH**0.5)

    def norm(x):
        return s.LayerNormalization(x, np.ones(WIDTH), np.zeros(WIDTH))

    entries = []
    for _ in range(LAYERS):
        h = norm(x)
        q, *new = (
            s.Transpose(s.Reshape(project(h), [1, -1, HEADS, SIZE]), perm=[0, 2, 1, 3])
            for _ in "qkv"
        )
        if key_scaled:
            new[0] = s.Tanh(new[0])  # or the factor would join the layer
        k, v = new
        if past is not None:
            names = [f"past{len(entries) + i}" for i in range(2)]
            olds = [s.input(HEADS, past, SIZE, name=name) for name in names]
            k, v = (s.Concat(*pair, axis=2) for pair in zip(olds, new, strict=True))
            entries += new
        keys = s.Transpose(s.Mul(k, 0.5) if key_scaled == "before" else k, perm=[0, 1, 3, 2])
        if key_scaled:
            keys = s.Mul(keys, 0.5) if key_scaled == "after" else keys
            scores = s.MatMul(s.Mul(q, 2 / SIZE), keys)
        else:
            scores = s.Mul(s.MatMul(q, keys), 1 / SIZE)
        mixed = s.MatMul(s.Softmax(s.Where(keep, scores, -1e9), axis=-1), v)
        mixed = s.Reshape(s.Transpose(mixed, perm=[0, 2, 1, 3]), [1, -1, WIDTH])
        x = s.Add(x, project(s.Softplus(s.Neg(mixed)) if squash else mixed))
    return s.output(s.MatMul(norm(x), table.T.copy()), *entries)


def saved(folder, name, model):
    onnx.save(model, folder / f"{name}.onnx")
    return "--also", f"{folder / name}.onnx={folder / name}.q.onnx"


def step_by_step(prefill, decode, ids):
    """The logits of a sequence: half of it at once, and the rest a token at a time."""
    cache = [np.zeros((1, HEADS, LENGTH, SIZE), np.float32) for _ in range(2 * LAYERS)]
    logits, half = [], LENGTH // 2
    for model, start, count in [(prefill, 0, half), *((decode, i, 1) for i in range(half, LENGTH))]:
        old = np.broadcast_to(np.arange(LENGTH) < start, (count, LENGTH))
        feed = {"ids": ids[None, start : start + count]}
        feed["keep"] = np.hstack([old, np.tril(np.ones((count, count), bool))])[None, None]
        feed |= {f"past{i}": x for i, x in enumerate(cache)}
        scores, *entries = reference(model, feed).values()
        logits.append(scores[0])
        for store, new in zip(cache, entries, strict=True):
            store[:, :, start : start + count] = new
    return np.concatenate(logits)


def cache_grids(path):
    """Of the inputs, and of the outputs."""
    w = Written(path)
    readers = {n.input[0]: n for n in w.graph.node if n.op_type == "QuantizeLinear"}
    inputs = [w.step(readers[port.name]) for port in w.graph.input[2:]]
    return inputs, [w.step(w.makers[port.name]) for port in w.graph.output[1:]]


def weights(path):
    arrays = Written(path).arrays.values()
    return sorted(x.tobytes() for x in arrays if x.ndim == 2 and x.size >= WIDTH * WIDTH)


@pytest.mark.parametrize(
    ("command", "options", "cache_type"),
    [
        ("ptq", "--bits w8a16", "int16"),
        ("ptq", "--bits w4a16 --block-size 16 --cache-bits 8", "int8"),
        ("ptq", "--bits w8a8 --widen auto --cache-bits 8", "int8"),
        ("ptq", "--bits w8a16 --recipe rotated.yaml", "int16"),
        ("qat", "--bits w4a16 --steps 10 --keep last", "int16"),
    ],
)
def test_prefill_and_decode_compute_what_the_fitted_graph_does(
    tmp_path, monkeypatch, command, options, cache_type
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rotated.yaml").write_text("version: 1\nrotation: true\n")
    whole = decoder(LENGTH)
    also = [
        *saved(tmp_path, "prefill", decoder(LENGTH // 2, LENGTH).model()),
        *saved(tmp_path, "decode", decoder(1, LENGTH).model()),
    ]
    paths = [tmp_path / f"{name}.q.onnx" for name in ("whole", "prefill", "decode")]
    result = quantry(command, *whole.write(tmp_path), *HTP, *options.split(), *also, "-o", paths[0])
    assert [file["path"] for file in result["files"]] == list(map(str, paths))
    assert weights(paths[0]) == weights(paths[1]) == weights(paths[2])
    grids = [*cache_grids(paths[1]), *cache_grids(paths[2])]
    assert grids == [grids[0]] * 4 and all(cache_type in kind for _, _, kind in grids[0])
    # A longer row's mask lies lower, so its grid differs a little, and that flips some 8-bit codes.
    ids = whole.data["ids"][:5]
    (fitted,) = reference(paths[0], {"ids": ids}).values()
    (floats,) = reference(whole.model(), {"ids": ids}).values()
    matches = [sqnr_db(y, step_by_step(*paths[1:], x)) for x, y in zip(ids, fitted, strict=True)]
    assert np.median(matches) > sqnr_db(floats, fitted) + (6 if "a8" in options else 15)


def test_one_export_with_open_sizes_gives_graphs_with_fixed_ones(tmp_path):
    model = decoder(3, 5).model()
    del model.graph.value_info[:]
    for port in [*model.graph.input, *model.graph.output]:
        for dim in port.type.tensor_type.shape.dim:
            if dim.dim_value in (3, 5, 8):
                dim.dim_param = f"size{dim.dim_value}"
    onnx.save(model, tmp_path / "open.onnx")
    whole, also = decoder(LENGTH), []
    for n in 1, LENGTH // 2:
        sizes = f"ids=1x{n}:keep=1x1x{n}x{LENGTH + n}:past*=1x{HEADS}x{LENGTH}x{SIZE}"
        also += ["--also", f"{tmp_path}/open.onnx={tmp_path}/{n}.onnx:{sizes}"]
    quantry("ptq", *whole.write(tmp_path), *HTP, "--bits", "w8a16", *also)
    ports = onnx.load(tmp_path / "1.onnx").graph.output
    assert [dim.dim_value for dim in ports[0].type.tensor_type.shape.dim] == [1, 1, WORDS]
    ids = whole.data["ids"][:1]
    got = step_by_step(tmp_path / f"{LENGTH // 2}.onnx", tmp_path / "1.onnx", ids[0])
    assert sqnr_db(*reference(whole.model(), {"ids": ids}).values(), got) > 30


@pytest.mark.parametrize(
    ("other", "says"), [({"seed": 1}, "has no weight like"), ({"squash": True}, "no tensor like")]
)
def test_an_export_of_another_model_is_refused(tmp_path, other, says):
    also = saved(tmp_path, "decode", decoder(1, LENGTH, **other).model())
    message = refusal("ptq", *decoder(LENGTH).write(tmp_path), *HTP, *also)
    assert "decode.onnx" in message and says in message
    assert not (tmp_path / "decode.q.onnx").exists()


def test_options_that_cannot_be_met_are_refused(tmp_path):
    job = "ptq", *decoder(LENGTH).write(tmp_path), *HTP, "-o", tmp_path / "q.onnx"
    assert "the file to write" in refusal(*job, "--also", "decode.onnx")
    assert "has no w8a5" in refusal(*job, "--cache-bits", 5)
    saved(tmp_path, "decode", decoder(1, LENGTH).model())
    assert "is an input" in refusal(
        *job, "--also", f"{tmp_path}/decode.onnx={tmp_path}/decode.onnx"
    )
    plain = Sketch()
    plain.output(plain.linear(plain.input(8), 4))
    assert "no attention" in refusal("ptq", *plain.write(tmp_path), "--cache-bits", 8, *job[-2:])


def test_keys_may_be_scaled_on_either_side_of_their_transpose(tmp_path):
    whole, also = decoder(LENGTH, key_scaled="before"), []
    for name, tokens in ("prefill", LENGTH // 2), ("decode", 1):
        also += saved(tmp_path, name, decoder(tokens, LENGTH, key_scaled="after").model())
    quantry("ptq", *whole.write(tmp_path), *HTP, "--bits", "w8a16", *also)
    ids = whole.data["ids"][:1]
    got = step_by_step(tmp_path / "prefill.q.onnx", tmp_path / "decode.q.onnx", ids[0])
    assert sqnr_db(*reference(whole.model(), {"ids": ids}).values(), got) > 30
