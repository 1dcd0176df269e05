// The summary, the training curves, and the order of the page.

const METHODS = {
  ptq: "post-training quantization",
  qat: "quantization-aware training",
  eval: "evaluation",
  inspect: "inspection",
};

const baseName = (path) => path.split("/").filter(Boolean).at(-1) ?? path;
// A file called model.onnx goes by its folder too.
const modelName = report.title ?? report.model.match(/([^/]+\/model\.\w+|[^/]*)$/)[0];

function title() {
  const facts = [METHODS[report.command], report.target, report.bits].filter(Boolean);
  const chips = facts.map((text) => html("span.chip", text));
  return html("header", html("h1", modelName), html("div.chips", chips));
}

const card = (heading, figure, note) =>
  html("div.card", html("span.soft", heading), html("b", figure), html("span.soft", note));

function accuracyCard({accuracy, float_accuracy, agreement}) {
  if (accuracy === undefined && agreement === undefined) return null;
  if (accuracy === undefined)
    return card("Same top class as float", percent(agreement, 1), "no labels were given");
  if (float_accuracy === undefined) return card("Accuracy", percent(accuracy));
  const points = (100 * Math.abs(accuracy - float_accuracy)).toFixed(2);
  const change = `${accuracy < float_accuracy ? "−" : "+"}${points} points`;
  return card("Accuracy", percent(accuracy), `float ${percent(float_accuracy)}, so ${change}`);
}

function metricCard({metric: row}) {
  if (!row || row.value === null) return null;
  const shown = (x) => (row.unit === "%" ? percent(x) : `${+x.toPrecision(5)} ${row.unit}`.trim());
  const beside = row.against_float
    ? "against the float model"
    : Number.isFinite(row.float_value) && `float ${shown(row.float_value)}`;
  const divergence =
    Number.isFinite(row.kl_divergence) && html("div", `KL divergence ${short(row.kl_divergence)}`);
  return card(row.title, shown(row.value), [beside, divergence]);
}

function sqnrCard({sqnr_db, outputs}) {
  if (sqnr_db === undefined) return null;
  const which = outputs.length > 1 ? `the worst of ${outputs.length} outputs` : "the output";
  return card("SQNR", decibels(sqnr_db), `${which} against float`);
}

function weightsCard({float_weight_bytes: before, weight_bytes: after}) {
  if (!after) return null;
  const times = (before / after).toFixed(1);
  const gain = before > after && `${times} times smaller than ${metric(before, "B")}`;
  return card("Weights", metric(after, "B"), gain);
}

function deviceCard({device, host, macs, npu_macs, partitions}) {
  if (nodes.length === 0) return null;
  const share = macs > 0 ? npu_macs / macs : 1 - nodes.filter(onHost).length / nodes.length;
  const whole = macs > 0 ? `${metric(macs)} MACs` : counted(nodes.length, "node");
  const left = nodes.filter(worksOnHost).length;
  const note = [
    `of ${whole}, in ${counted(partitions.length, "partition")}`,
    left > 0 && html("div", `${counted(left, "node")} on the ${host}`),
  ];
  return card(`On the ${device}`, `${Math.floor(1000 * share) / 10}%`, note);
}

function summary() {
  const makers = [metricCard, accuracyCard, sqnrCard, weightsCard, deviceCard];
  const cards = makers.map((make) => make(report));
  if (!report.scored_on) return html("div.cards", cards);
  const method = `Scored on ${counted(report.samples, "sample")} of ${baseName(report.scored_on)}`;
  const caveat = report.cross_validated
    ? ", by a second fit that left them out; the written model is calibrated on all"
    : report.scored_on_fitted_data && ", the data that was fitted; --eval gives a fair score";
  return [
    html("div.cards", cards),
    remark(method, caveat && sentence(caveat), "."),
  ];
}

function listSection(kind, heading, lines = []) {
  const items = lines.map((line) => html("li", sentence(line)));
  return items.length > 0 && html(`section.${kind}`, html("h2", heading), html("ul", items));
}

// Only a fit is diagnosed, so the other commands point to one.
function nextStep({command, quantized, sqnr_db}) {
  const FINE_DB = 35;
  if (command === "inspect" && !quantized)
    return ["`quantry ptq` with a few hundred samples shows what quantization costs"];
  if (command === "inspect")
    return ["`quantry eval` on some samples, --against the float model, shows what was lost"];
  if (command === "eval" && quantized && sqnr_db < FINE_DB)
    return ["`quantry ptq` on the float model names the costliest tensors, and what mends them"];
  return [];
}

function curveOf(key, tone, dots) {
  const measured = (report.curve ?? []).filter((point) => point[key] !== null);
  return {tone, dots, points: measured.map((point) => [point.step, point[key]])};
}

function curveChart(series, yTitle, more) {
  const {points} = series[0];
  const describe = (i) => `step ${points[i][0]}\n${yTitle} ${short(points[i][1])}`;
  return points.length > 1 && lineChart({series, xTitle: "step", yTitle, describe, ...more});
}

function trainingSection({steps, step_ms, kept_step}) {
  const loss = curveOf("loss", "accent");
  if (loss.points.length < 2) return null;
  const heldOut = curveOf("held_out", "cpu", true);
  const judged = heldOut.points.length > 0;
  const earlier = kept_step > 0 ? `the model of step ${kept_step}` : "the calibrated model";
  const kept = kept_step < steps ? earlier : "the last model";
  return html(
    "section",
    html("h2", "How did training go?"),
    remark(counted(steps, "step"), step_ms && ` of ${short(step_ms)} ms`, `; ${kept} was kept.`),
    judged &&
      legend([
        ["accent", "training"],
        ["cpu", "held-out samples"],
      ]),
    curveChart([loss, heldOut], "loss", {note: judged && {x: kept_step, text: "kept"}}),
    curveChart([curveOf("lr", "idle")], "learning rate", {height: 140}),
  );
}

function footer({version, files = []}) {
  const written = files.map(
    (file) => ` Wrote ${baseName(file.path)} (${metric(file.bytes, "B")}).`,
  );
  return html("footer", `Made by Quantry ${version}.`, written);
}

const placement = placementSection();
document.title = `${modelName}: Quantry report`;
fill(document.querySelector("main"), {}, [
  title(),
  summary(),
  listSection("warnings", "Warnings", report.warnings),
  listSection("advice", "What to try next", [...(report.advice ?? []), ...nextStep(report)]),
  errorSections(placement.findNode),
  placement.section,
  trainingSection(report),
  portsSection(report),
  callSection(report),
  footer(report),
]);
