// The summary, the training curves, and the order of the page.

const card = (title, figure, note) =>
  html("div.card", html("span.soft", title), html("b", figure), html("span.soft", note));

function accuracyCard() {
  if (!("accuracy" in report))
    return "agreement" in report && card("Same top class as float", percent(report.agreement, 1), "no labels were given");
  const change = 100 * (report.accuracy - report.float_accuracy);
  return card("Accuracy", percent(report.accuracy), "float_accuracy" in report &&
    `float ${percent(report.float_accuracy)}, so ${change < 0 ? "−" : "+"}${Math.abs(change).toFixed(2)} points`);
}

function weightsCard() {
  const before = report.float_weight_bytes, after = report.weight_bytes;
  return after > 0 && card("Weights", metric(after, "B"),
    before && `${(before / after).toFixed(1)} times smaller than ${metric(before, "B")}`);
}

function npuCard() {
  const onNpu = nodes.filter((node) => node.placement === "npu").length;
  const [part, whole, of] = report.macs > 0
    ? [report.npu_macs, report.macs, `${metric(report.macs)} MACs`]
    : [onNpu, nodes.length, counted(nodes.length, "node")];
  return nodes.length > 0 && card(`On the ${report.device}`, `${Math.floor((1000 * part) / whole) / 10}%`,
    `of ${of}, in ${counted(report.partitions.length, "partition")}`);
}

function summary() {
  const worstOf = report.outputs.length > 1 ? `the worst of ${report.outputs.length} outputs` : "the output";
  const caveat = report.scored_on_fitted_data ? ", the data that was fitted; --eval gives a fair score." : ".";
  return [
    html("div.cards", accuracyCard(),
      "sqnr_db" in report && card("SQNR", decibels(report.sqnr_db), `${worstOf} against float`),
      weightsCard(), npuCard()),
    report.scored_on &&
      html("p.soft", `Scored on ${counted(report.samples, "sample")} of ${baseName(report.scored_on)}`, sentence(caveat)),
  ];
}

const baseName = (path) => path.split("/").filter(Boolean).at(-1) ?? path;

function title() {
  const methods = {ptq: "post-training quantization", qat: "quantization-aware training", eval: "evaluation", inspect: "inspection"};
  const chips = [methods[report.command], report.target, report.bits].filter(Boolean);
  return html("header", html("h1", baseName(report.model)),
    html("div.chips", chips.map((text) => html("span.chip", text))));
}

// Options and `commands` in a sentence are set as code.
const sentence = (text) =>
  text.split(/(`[^`]+`|(?<!\S)--[a-z][a-z-]*)/).map((part, i) => (i % 2 ? html("code", part.replaceAll("`", "")) : part));

const listSection = (kind, heading, lines) => lines?.length > 0 &&
  html(`section.${kind}`, html("h2", heading), html("ul", lines.map((line) => html("li", sentence(line)))));

function trainingSection() {
  const pointsOf = (key) => (report.curve ?? []).filter((at) => at[key] !== null).map((at) => [at.step, at[key]]);
  const [loss, heldOut, rate] = ["loss", "held_out", "lr"].map(pointsOf);
  if (loss.length < 2) return null;
  const chart = (series, yTitle, more) => lineChart({
    series, yTitle, xTitle: "step",
    describe: (i) => `step ${series[0].points[i][0]}\n${yTitle} ${short(series[0].points[i][1])}`,
    ...more,
  });
  const kept = report.kept_step < report.steps ? `the model of step ${report.kept_step} was kept` : "the last model was kept";
  return html("section", html("h2", "How did training go?"),
    html("p.soft", counted(report.steps, "step"), report.step_ms && ` of ${short(report.step_ms)} ms`, `; ${kept}.`),
    legend([["accent", "training"], ...(heldOut.length ? [["cpu", "held-out samples"]] : [])]),
    chart([{tone: "accent", points: loss}, {tone: "cpu", points: heldOut, dots: true}], "loss",
      {notes: heldOut.length ? [[report.kept_step, null, "kept"]] : []}),
    rate.length > 1 && chart([{tone: "idle", points: rate}], "learning rate", {height: 140}));
}

function footer() {
  const files = (report.files ?? []).map((file) => `${baseName(file.path)} (${metric(file.bytes, "B")})`);
  return html("footer", `Made by Quantry ${report.version}.`, files.length > 0 && ` Written: ${files.join(", ")}.`);
}

const placement = placementSection();
document.title = `${baseName(report.model)}: Quantry report`;
fill(document.querySelector("main"), {}, [
  title(),
  summary(),
  listSection("warnings", "Warnings", report.warnings),
  listSection("advice", "What to try next", report.advice),
  errorSections(placement.findNode),
  placement.section,
  trainingSection(),
  footer(),
]);
