"""Recipes and target files, as users write them."""

import re

import pytest
from onnx.numpy_helper import to_array

from plan.written import by_name, quantize
from support.builder import Sketch
from support.command import ROOT, attempt, quantry, refusal


def network():
    s = Sketch(rows=32)
    x = s.Relu(s.conv(s.input(4, 6, 6, name="image"), 8, name="/stem/conv"), name="/stem/relu")
    x = s.Tanh(s.conv(x, 8, name="/body[0]/conv"), name="/body[0]/tanh")
    return s.output(s.linear(s.Flatten(x, name="/head/flat"), 5, name="/head/linear"))


@pytest.fixture
def model(tmp_path):
    return network().write(tmp_path)[0]


def saved(folder, text, name="recipe.yaml"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def planned(model, rules, *options):
    recipe = saved(model.parent, f"version: 1\nrules: [{rules}]")
    return by_name(quantry("inspect", model, "--recipe", recipe, *options))


def test_the_last_rule_wins_setting_by_setting(model):
    nodes = planned(
        model,
        "{ops: [conv, linear], bits: w4, granularity: tensor}, {names: '/stem/*', bits: w8},"
        "{names: '/[bh]*', float: true}, {names: '/body[0]/conv', bits: w4a16}",
    )
    assert nodes["/stem/conv"]["weights"] == "int8 per tensor"
    assert nodes["/body[0]/conv"]["weights"] == "int4 per tensor"
    assert nodes["/body[0]/conv"]["type"] == "int16"
    assert "recipe" in nodes["/head/linear"]["reason"]


def test_formats_meet_at_a_requantize_and_ranges_are_kept(tmp_path):
    rules = """rules:
      - {names: "/head/*", bits: a16}
      - {names: /stem/conv, range: [0, 5.1]}
      - {inputs: image, range: [-1.28, 1.27]}
      - {outputs: "*", bits: a8}
    """
    file = quantize(
        network(), tmp_path, "ptq", "--target", "qnn-htp", "--recipe", saved(tmp_path, rules)
    )
    assert file.step_into("/stem/conv") == (pytest.approx(0.01), 128, "uint8")
    assert file.step_out_of("/stem/conv") == (pytest.approx(0.02), 0, "uint8")
    assert file.step_out_of("/body[0]/tanh")[2] == "uint8"
    assert file.step_into("/head/linear")[2] == file.step_out_of("/head/linear")[2] == "uint16"
    assert file.step(file.makers[file.graph.output[0].name])[2] == "uint8"
    assert file.db > 28


def test_a_calibrator_applies_to_its_nodes_alone(tmp_path):
    s = Sketch(rows=512)
    x = s.input(256)
    s.data[x][0, 0] = 30
    s.output(s.Neg(x, name="clipped"), s.Abs(x, name="whole"))
    recipe = saved(tmp_path, "rules: {names: clipped, calibrator: percentile}")
    file = quantize(s, tmp_path, "ptq", "--calibrator", "minmax", "--recipe", recipe)
    assert file.step_out_of("clipped")[0] < 3 / 255
    assert file.step_out_of("whole")[0] == pytest.approx(30 / 255, rel=0.02)


def test_a_recipe_that_a_search_saved_gives_the_same_plan(tmp_path):
    s = network()
    start = saved(tmp_path, "rules: [{names: '/head/l*', granularity: tensor}]")
    common = ("--target", "qnn-htp", "--effort", "fast")
    base = quantize(s, tmp_path, "ptq", *common, "--recipe", start).result
    found = tmp_path / "found.yaml"
    search = ("--min-sqnr", base["sqnr_db"] + 2, "--save-recipe", found)
    searched = quantize(s, tmp_path, "ptq", *common, "--recipe", start, *search).result
    again = quantize(s, tmp_path, "ptq", *common, "--recipe", found).result
    assert again["nodes"] == searched["nodes"] != base["nodes"]


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbfversion: 1\r\nrules:\r\n  - ops: linear\r\n    bits: w4\r\n",
        "rules: [{ops: linear, bits: w4}]".encode("utf-16"),
        b"# mine\n---\n\nRules:\n- Ops: Gemm\n  Bits: W4A8\n---\n",
        b'{"version": 1, "rules": [{"ops": ["linear"], "bits": "w4a8"}]}',
    ],
)
def test_a_recipe_reads_the_same_however_it_was_saved(model, text):
    nodes = by_name(quantry("inspect", model, "--recipe", saved(model.parent, text)))
    assert nodes == planned(model, "{ops: linear, bits: w4}")


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("{ops: conv, bitz: w4}", "did you mean 'bits'"),
        ("{ops: convv, bits: w4}", "did you mean 'conv'"),
        ("{ops: sigmoid, float: true}", "has no 'sigmoid'"),
        ("{names: /stem/con, bits: w4}", "did you mean '/stem/conv'"),
        ("{modules: stam, bits: w4}", "did you mean 'stem'"),
        ("{inputs: img, float: true}", "did you mean 'image'"),
        ("{ops: tanh, names: /stem/conv, bits: a16}", "no node matches"),
        ("{ops: conv, calibrator: mes}", "did you mean 'mse'"),
        ("{when: group > 1, bits: w4}", "did you mean 'groups'"),
        ("{ops: conv, bits: w3}", "it has w4a8, w8a8"),
        ("{ops: conv, bits: 4}", "write w4a8"),
        ("{ops: conv, granularity: block}", "per channel"),
        ("{ops: conv, range: [6, 0]}", "[lowest, highest]"),
        ("{ops: conv}", "sets nothing"),
        ("{ops: conv, inputs: image, bits: a8}", "split"),
        ("{ops: conv, bits: w4, bits: w8}", "twice"),
        ("{names: *conv, bits: w4}", "quotes"),
        ("[" * 100, "nested"),
    ],
)
def test_a_mistake_is_told_with_its_file_and_line(model, rule, words):
    recipe = saved(model.parent, f"version: 1\nrules:\n  - {rule}\n")
    message = refusal("inspect", model, "--target", "ethos-u85", "--recipe", recipe)
    assert "recipe.yaml: line 3: " in message
    assert words in message


def test_a_newer_version_is_refused_before_its_keys(model):
    recipe = saved(model.parent, "novelty: 1\nversion: 2\n")
    assert "needs a newer Quantry" in refusal("inspect", model, "--recipe", recipe)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--target", "neutron"), "did you mean 'neutron-c'"),
        (("--target", "ethos-u56"), "did you mean 'ethos-u55'"),
        (("--target", "Qualcomm"), "did you mean 'qnn-htp'"),
        (("--target", "vela"), "did you mean 'ethos-u55'"),
        (("--target", "coreml"), "no target 'coreml'; `quantry targets`"),
        (("--target", "neutron-c", "--bits", "w4a8"), "it has w8a8"),
        (("--target", "qnn-htp", "--block-size", 16), "no per-block weights at w8a8"),
    ],
)
def test_what_a_target_lacks_is_refused(model, options, words):
    assert words in refusal("inspect", model, *options)


@pytest.mark.parametrize("file", sorted((ROOT / "targets").glob("*.yaml")), ids=lambda f: f.stem)
def test_a_printed_target_works_like_the_built_in_one(model, file):
    copy = saved(model.parent, attempt("targets", file.stem).stdout, "copy.yaml")
    assert quantry("inspect", model, "--target", copy) == quantry(
        "inspect", model, "--target", file.stem
    )


def test_every_built_in_rule_says_where_it_is_from():
    for file in (ROOT / "targets").rglob("*.yaml"):
        for rule in re.split(r"^  - ", file.read_text(), flags=re.MULTILINE)[1:]:
            assert "source:" in rule and "confirmed:" in rule, (file.name, rule)


def test_a_file_extends_its_neighbour_and_overrides_it(model):
    folder = model.parent
    saved(
        folder,
        "extends: neutron-c\nrules: [{ops: [conv, linear], needs: in_channels < 8}]",
        "base.yaml",
    )
    mine = "extends: base.yaml\nwidths: w4a8\nrules: [{ops: linear, forget_limits: true}]"
    nodes = by_name(quantry("inspect", model, "--target", saved(folder, mine, "mine.yaml")))
    assert nodes["/stem/conv"]["weights"] == "int4 per channel"
    assert nodes["/body[0]/conv"]["reason"] == "needs in_channels < 8, but has in_channels 8"
    assert nodes["/stem/conv"]["placement"] == nodes["/head/linear"]["placement"] == "npu"


def test_files_that_extend_each_other_are_refused(model):
    circle = saved(model.parent, "extends: [circle.yaml, circle.yaml]", "circle.yaml")
    assert "circle" in refusal("inspect", model, "--target", circle)


def test_an_output_format_narrows_the_target(model):
    def nodes(*options):
        return by_name(quantry("inspect", model, "--target", "neutron-c", *options))

    plain, narrowed = nodes(), nodes("--format", "tflite")
    assert plain["/body[0]/conv"]["unit"] == plain["/body[0]/tanh"]["unit"]
    assert narrowed["/body[0]/conv"]["unit"] != narrowed["/body[0]/tanh"]["unit"]
    assert narrowed["/head/linear"]["weights"] == "int8 per tensor"


def test_a_rule_for_a_batch_norm_alone_is_warned_of(tmp_path):
    s = Sketch(rows=32)
    s.output(s.norm(s.conv(s.input(2, 4, 4), 2, name="layer")))
    recipe = saved(tmp_path, "rules: {ops: batch_norm, float: true}")
    options = ("--recipe", recipe, "--steps", 1, "--bn", "train")
    assert "folds into 'layer'" in str(quantize(s, tmp_path, "qat", *options).result["warnings"])


@pytest.mark.parametrize(("page", "option"), [("targets", "--target"), ("recipes", "--recipe")])
def test_the_manuals_example_works(tmp_path, page, option):
    s = network()
    s.output(s.Softmax(s.graph.output[0].name, name="last"))
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    nodes = by_name(quantry("inspect", s.write(tmp_path)[0], option, saved(tmp_path, example)))
    assert nodes["last"]["placement"] == "cpu"


def test_the_manual_has_every_key_and_fact():
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("targets", "recipes"))
    keys = re.findall(r'{"(\w+)", FIELD', (ROOT / "src/target/keys.c").read_text())
    facts = re.findall(
        r"^    FACT\((\w+)\),", (ROOT / "src/target/facts.c").read_text(), re.MULTILINE
    )
    assert keys and facts
    assert [word for word in keys + facts if f"`{word}`" not in manual] == []


def warnings_of(model, rules, *options):
    recipe = saved(model.parent, "rules:\n" + "".join(f"  - {rule}\n" for rule in rules))
    warnings = quantry("inspect", model, "--recipe", recipe, *options)["warnings"]
    return [warning for warning in warnings if "recipe.yaml" in warning]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (["{ops: tanh, bits: w4}"], "'/body[0]/tanh' (tanh), for one, has no weights"),
        (["{ops: tanh, bits: a16, granularity: tensor}"], "'granularity' has no effect"),
        (["{names: /stem/conv, bits: w4}", "{ops: conv, bits: w8}"], "line 3 overrides"),
        (["{ops: linear, float: true}", "{ops: linear, bits: w4}"], "line 3 overrides"),
        (["{ops: linear, bits: w4}", "{names: '/head/*', float: true}"], "stays in float"),
        (["{ops: linear, calibrator: mse, range: [-1, 1]}"], "range that is fixed"),
        (["{inputs: image, bits: w4}"], "'image' (input)"),
    ],
)
def test_a_setting_without_effect_is_warned_of(model, rules, words):
    (warning,) = warnings_of(model, rules, "--target", "generic")
    assert "recipe.yaml: line 2: " in warning
    assert words in warning


def test_settings_that_are_followed_somewhere_get_no_warning(model):
    rules = [
        "{names: '*', bits: w4}",
        "{names: '/stem/*', bits: w8a8, calibrator: mse}",
        "{ops: tanh, bits: w8a16}",
        "{ops: linear, float: true}",
        "{inputs: image, range: [0, 1]}",
    ]
    assert warnings_of(model, rules, "--target", "generic") == []


def rewritten_network():
    s = Sketch(rows=32)
    x = s.Identity(s.input(8), name="copy")
    x = s.Add(
        s.MatMul(x, s.random.normal(size=(8, 8)), name="product"),
        s.random.normal(size=8),
        name="bias",
    )
    x = s.Mul(x, s.Sigmoid(x, name="gate"), name="swish")
    x = s.LayerNormalization(x, s.random.normal(size=8), s.random.normal(size=8), name="norm")
    return s.output(s.linear(x, 4, name="head"))


@pytest.mark.parametrize(("merged", "kept"), [("bias", "product"), ("gate", "swish")])
def test_the_name_of_a_merged_node_selects_the_one_that_took_it_in(tmp_path, merged, kept):
    model = rewritten_network().write(tmp_path)[0]
    nodes = planned(model, f"{{names: {merged}, float: true}}")
    assert merged not in nodes
    assert "recipe" in nodes[kept]["reason"]
    assert nodes == planned(model, f"{{names: {kept}, float: true}}")


def test_the_name_of_a_dropped_copy_selects_nothing_and_is_warned_of(tmp_path):
    model = rewritten_network().write(tmp_path)[0]
    assert planned(model, "{names: copy, float: true}") == planned(model, "")
    assert "simplifying removed" in warnings_of(model, ["{names: copy, float: true}"])[0]


@pytest.mark.parametrize("command", [("ptq",), ("qat", "--steps", 1)])
def test_the_name_of_a_batch_norm_selects_its_layer(tmp_path, command):
    s = Sketch(rows=32)
    s.output(s.norm(s.conv(s.input(2, 4, 4), 2, name="layer"), name="norm"))
    recipe = saved(tmp_path, "rules: {names: norm, bits: w4}")
    result = quantize(s, tmp_path, *command, "--recipe", recipe).result
    assert by_name(result)["layer"]["weights"].startswith("int4")


def test_a_rule_reaches_the_parts_of_a_decomposed_operator(tmp_path):
    recipe = saved(tmp_path, "rules: {ops: layer_norm, bits: a16, range: [-4, 4]}")
    options = ("--target", "ethos-u85", "--recipe", recipe)
    file = quantize(rewritten_network(), tmp_path, "ptq", *options)
    parts = [node for node in file.result["nodes"] if node["name"].startswith("norm")]
    assert len(parts) > 5
    assert {node["type"] for node in parts if node["op"] != "requantize"} == {"int16"}
    scales = [to_array(t) for t in file.graph.initializer if "scale" in t.name and not t.dims]
    assert sum(scale == pytest.approx(8 / 65535, rel=1e-3) for scale in scales) == 1
