// Where the error is: the chart by layer, the costliest tensors, and the histograms.

const layers = (report.layers ?? []).filter((layer) => layer.sqnr_db !== null);
const HISTOGRAMS_AT_ONCE = 8;

// The share of values outside the chosen range, counting only bins that lie wholly outside it.
function clippedShare({seen: [lo, hi], range, counts}) {
  const width = (hi - lo) / counts.length;
  const outside = (i) => lo + (i + 1) * width < range[0] || lo + i * width > range[1];
  return sum(counts.filter((_, i) => outside(i))) / (sum(counts) || 1);
}

layers.forEach((layer, i) => {
  layer.position = i;
  layer.clipped = clippedShare(layer);
  layer.label = layer.node || layer.name;
});

function histogram(layer) {
  const {seen, range, counts} = layer, width = 240, floor = 74;
  const lo = Math.min(seen[0], range[0]), hi = Math.max(seen[1], range[1]);
  const toX = (x) => 2 + ((x - lo) / (hi - lo || 1)) * (width - 4);
  const binWidth = (seen[1] - seen[0]) / counts.length, tallest = Math.log1p(most(counts)) || 1;
  const bars = {accent: "", float: ""};
  counts.forEach((count, i) => {
    const from = seen[0] + i * binWidth, to = from + binWidth;
    const height = (Math.log1p(count) / tallest) * (floor - 8);
    const tone = to < range[0] || from > range[1] ? "float" : "accent";
    bars[tone] += `M${toX(from)} ${floor}v${-height}h${Math.max(toX(to) - toX(from) - 0.5, 0.8)}v${height}z`;
  });
  const [left, right] = range.map(toX), wide = right - left > 70;
  const clipped = layer.clipped > 0 && ` · ${significant(100 * layer.clipped, 2)}% clipped`;
  const title = `${layer.name}\nseen ${seen.map(short).join(" to ")}\nchosen ${range.map(short).join(" to ")}`;
  return html("figure", {title},
    html("div.name.clip", tail(layer.label, 28)),
    html("div.soft.clip", `${layer.type} · ${decibels(layer.sqnr_db)}`, clipped),
    svg("svg.chart", {viewBox: `0 0 ${width} 92`},
      svg("rect.chosen", {x: left, y: 4, width: right - left, height: floor - 4}),
      Object.entries(bars).map(([tone, d]) => svg(`path.dot.${tone}`, {d})),
      [left, right].map((x) => svg("line.edge", {x1: x, x2: x, y1: 4, y2: floor + 3})),
      svg("text", {x: wide ? left : Math.min(left, width - 90), y: 89},
        short(range[0]), !wide && ` to ${short(range[1])}`),
      wide && svg("text", {x: right, y: 89, "text-anchor": "end"}, short(range[1]))));
}

// Returns the section, and a function that narrows it to one tensor.
function rangesSection() {
  const orders = {
    "lowest SQNR first": (a, b) => a.sqnr_db - b.sqnr_db,
    "most clipped first": (a, b) => b.clipped - a.clipped,
    "in running order": (a, b) => a.position - b.position,
  };
  const gallery = html("div.histograms"), status = html("span.soft");
  const search = html("input", {type: "search", placeholder: "Filter by name", oninput: () => show()});
  const order = html("select", {"aria-label": "Order", onchange: () => show()},
    Object.keys(orders).map((name) => html("option", name)));
  const more = html("button", {onclick: () => show(gallery.children.length * 3)}, "Show more");

  function show(limit = HISTOGRAMS_AT_ONCE) {
    const typed = search.value.toLowerCase();
    const matching = layers.filter((layer) => `${layer.name} ${layer.node}`.toLowerCase().includes(typed));
    gallery.replaceChildren(...matching.sort(orders[order.value]).slice(0, limit).map(histogram));
    status.textContent = `${gallery.children.length} of ${counted(matching.length, "tensor")}`;
    more.hidden = matching.length <= limit;
  }
  show();
  const section = html("section", html("h2", "Do the ranges fit?"),
    html("p.soft", "Each tensor's float values, on a logarithmic scale. The shaded band is the range " +
      "that its integers cover, and red values are clipped. Equalized tensors are shown as rescaled."),
    html("div.tools", search, order, more, status), gallery);
  const focus = (name) => {
    search.value = name;
    show();
    section.scrollIntoView();
  };
  return {section, focus};
}

function errorChart(focus) {
  // An input that is on its grid already has only float rounding, and would flatten the rest.
  const noisy = layers.filter((layer) => layer.sqnr_db < 120);
  if (noisy.length === 0) return null;
  const worst = noisy.reduce((a, b) => (b.sqnr_db < a.sqnr_db ? b : a));
  const pointOf = (layer) => [layer.position + 1, layer.sqnr_db];
  return [
    html("p.soft", "Each tensor against its float counterpart, with all the error that built up " +
      "before it. Higher is better; 6 dB is one bit. Click a point for its histogram.",
      report.kept_step > 0 && " What training changed on purpose counts as error here too."),
    lineChart({
      series: [{tone: "accent", points: noisy.map(pointOf), dots: noisy.length <= 150}],
      xTitle: "tensors, in running order",
      yTitle: "SQNR (dB)",
      notes: [[...pointOf(worst), `${tail(worst.label, 48)}: ${decibels(worst.sqnr_db)}`]],
      describe: (i) => `${noisy[i].label} (${noisy[i].op})\n${decibels(noisy[i].sqnr_db)}, ${noisy[i].type}`,
      choose: (i) => focus(noisy[i].name),
    }),
  ];
}

function costliestTable(findNode) {
  const noise = (db) => 10 ** (-db / 10), loudest = most(report.costliest.map((c) => noise(c.alone_db)));
  return [
    html("h3", "Costliest tensors"),
    html("p.soft", "The output's SQNR with only that tensor quantized, and with it and those above it."),
    table(["Node", "Tensor", "Noise at the output", "#Alone", "#With those above"],
      report.costliest.map((c) => [
        html("button.name", {onclick: () => findNode(c.node || c.name)}, c.node || c.name),
        `${c.bits}-bit ${c.kind === "weight" ? "weights" : c.kind}`,
        bar(noise(c.alone_db) / loudest), decibels(c.alone_db), decibels(c.cumulative_db),
      ])),
  ];
}

function outputsTable() {
  const scored = report.outputs.filter((output) => "sqnr_db" in output);
  return scored.length > 1 && [
    html("h3", "Outputs"),
    table(["Output", "Shape", "#SQNR"],
      scored.map((output) => [html("span.name", output.name), output.shape, decibels(output.sqnr_db)])),
  ];
}

function errorSections(findNode) {
  const ranges = layers.length > 0 && rangesSection();
  const parts = [ranges && errorChart(ranges.focus), report.costliest && costliestTable(findNode), outputsTable()];
  return [parts.some(Boolean) && html("section", html("h2", "Where is the error?"), parts), ranges.section];
}
