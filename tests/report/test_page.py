"""The HTML report, as headless Chromium shows it."""

import html
import json
import re
import shlex

import numpy as np
import onnx
import pytest

from api.nets import classifier, float_classes
from api.staging import shell
from support.builder import Sketch
from support.command import COMMAND, quantry

HOSTILE = "</script><b><!--<script>"

HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const type = (input, text) => { input.value = text; input.dispatchEvent(new Event("input")); };
"""


def ask(page, question):
    """What the body of a JavaScript function returns, once the page has drawn itself."""
    asked = page.with_suffix(".asked.html")
    answer = f"JSON.stringify((() => {{{HELPERS} {question}}})())"
    probe = f'<pre id="answer"></pre><script>answer.textContent = {answer}</script>'
    asked.write_text(page.read_text() + probe)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    profile = f"--user-data-dir={page.parent / 'profile'}"
    dom = shell("chromium", *flags, profile, "--dump-dom", asked.as_uri(), timeout=120)
    return json.loads(html.unescape(re.search(r'<pre id="answer">(.*?)</pre>', dom, re.S)[1]))


@pytest.fixture
def page(tmp_path):
    return tmp_path / "report.html"


def test_the_page_of_a_training_run_answers_every_question(tmp_path, page):
    options = ["--target", "neutron-c", "--steps", 60, "--batch", 8, "--report", page]
    options += ["--title", "it's mine"]
    result = quantry("qat", *classifier().write(tmp_path), "-o", tmp_path / "q.onnx", *options)
    seen = ask(
        page,
        """const histograms = all("figure").length, edges = all("figure .edge").length;
        const chart = all("svg.chart")[0], clientX = chart.getBoundingClientRect().right;
        chart.dispatchEvent(new PointerEvent("pointermove", {clientX}));
        type(all("input")[0], "HEAD");
        return {headings: texts("h2"), cards: texts(".card b"), histograms, edges,
                tip: texts("#tip")[0],
                filtered: texts("figure .name"), rows: texts(".rows .name"),
                points: all("polyline").map((line) => line.points.length),
                broken: /NaN|undefined|Infinity/.test(all("main")[0].innerHTML),
                call: texts("pre")[0], ports: texts("section:nth-last-of-type(2) td"),
                fetches: all("[src], [href]").length};""",
    )
    assert seen["headings"][-6:] == [
        *("Where is the error?", "Do the ranges fit?"),
        *("What runs on the NPU?", "How did training go?"),
        *("What goes in and comes out?", "How was it made?"),
    ]
    assert f"{result['sqnr_db']:.1f} dB" in seen["cards"]
    assert seen["histograms"] == seen["points"][0] == len(result["layers"]) == seen["edges"] / 2
    assert seen["filtered"] == ["head"] and seen["tip"].startswith("head: ")
    assert seen["rows"] == [node["name"] for node in result["nodes"]]
    graph = onnx.load(tmp_path / "q.onnx").graph
    (first,) = [node for node in graph.node if "image" in node.input]
    (scale,) = [tensor for tensor in graph.initializer if tensor.name == first.input[1]]
    assert seen["ports"][:4] == ["input", "image", "[?, 3, 8, 8]", "int8"]
    assert np.float32(seen["ports"][4]) == onnx.numpy_helper.to_array(scale)

    written = (tmp_path / "q.onnx").read_bytes()
    (tmp_path / "q.onnx").unlink()
    shell(COMMAND, *shlex.split(seen["call"])[1:])
    assert (tmp_path / "q.onnx").read_bytes() == written
    assert not seen["broken"] and not seen["fetches"]


def test_a_page_without_charts_says_how_to_get_them(tmp_path, page):
    net, quantized = classifier(), tmp_path / "q.onnx"
    model, *data = net.write(tmp_path)
    np.save(tmp_path / "y.npy", float_classes(net))
    quantry("ptq", model, *data, "-o", quantized, "--report", tmp_path / "ptq.html")
    quantry("eval", quantized, *data, "--labels", tmp_path / "y.npy", "--report", page)
    question = 'return {text: texts("main")[0], charts: all("svg.chart").length};'
    without, full = ask(page, question), ask(tmp_path / "ptq.html", question)
    assert without["charts"] == 0 and "--against" in without["text"]
    assert full["charts"] > 0 and "Costliest tensors" in full["text"]
    for seen in (without, full):
        assert not re.search("NaN|undefined|null", seen["text"])


def test_a_name_stays_text(tmp_path, page):
    s = Sketch()
    s.output(s.linear(s.input(4), 2, name=HOSTILE))
    model, *data = s.write(tmp_path)
    quantized = tmp_path / "<i>.onnx"
    quantry("ptq", model, *data, "-o", quantized)
    quantry("eval", quantized, *data, "--against", model, "--report", page)
    seen = ask(
        page,
        """return {title: texts("h1"), rows: texts(".rows .name"), figures: texts("figure .name"),
                   scripts: all("script").length};""",
    )
    assert seen["title"] == ["<i>.onnx"] and seen["rows"] == [HOSTILE]
    assert HOSTILE in seen["figures"] and seen["scripts"] == 3


def test_one_node_on_the_cpu_is_found_among_two_thousand(tmp_path, page):
    s = Sketch(rows=2, batch=1)
    x = s.input(8, 4, 4)
    for i in range(1000):
        x = s.Add(x, s.Conv(x, s.weights(8, 8, 1, 1)))
        if i == 900:
            x = s.ConvTranspose(x, s.weights(8, 8, 4, 4), strides=[4, 4], name="too_wide")
    quantry("inspect", s.output(x).write(tmp_path)[0], "--target", "neutron-c", "--report", page)
    seen = ask(
        page,
        """all("button").find((button) => button.textContent === "Next on the CPU").click();
        const [row, view] = [".found", ".graph"].map((s) => all(s)[0].getBoundingClientRect());
        return {rows: all(".rows .row").length, found: texts(".found.cpu, .found.float")[0],
                in_sight: row.top > view.top && row.bottom < view.bottom,
                advice: texts(".advice li"), height: document.body.scrollHeight};""",
    )
    assert "'too_wide' (conv_transpose) runs on the CPU in the middle" in seen["advice"][0]
    assert seen["advice"][1].startswith("quantry ptq")
    assert seen["rows"] >= 2001 and seen["in_sight"] and seen["height"] < 2000
    assert "too_wide" in seen["found"]
