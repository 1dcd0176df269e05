// Where the error is: the chart by layer, the costliest tensors, and the histograms.

const layers = (report.layers ?? []).filter((layer) => layer.sqnr_db !== null);
const HISTOGRAMS_AT_ONCE = 8;

// A bin counts as clipped only if it lies wholly outside the chosen range.
function binsOf({seen: [lo, hi], range, counts}) {
  const width = (hi - lo) / counts.length;
  return counts.map((count, i) => {
    const [from, to] = [lo + i * width, lo + (i + 1) * width];
    return {from, to, count, clipped: to < range[0] || from > range[1]};
  });
}

layers.forEach((layer, i) => {
  layer.position = i;
  const clipped = binsOf(layer).filter((bin) => bin.clipped);
  layer.clipped = sum(clipped.map((bin) => bin.count)) / (sum(layer.counts) || 1);
  layer.label = layer.node ? fullName(layer.node) : layer.name;
});

function drawHistogram(layer) {
  const {seen, range} = layer;
  const [width, top, floor] = [240, 4, 74];
  const lo = Math.min(seen[0], range[0]);
  const hi = Math.max(seen[1], range[1]);
  const toX = (x) => 2 + ((x - lo) / (hi - lo || 1)) * (width - 4);
  const tallest = Math.log1p(most(layer.counts)) || 1;
  const bars = binsOf(layer).map(({from, to, count, clipped}) => {
    const height = (Math.log1p(count) / tallest) * (floor - 2 * top);
    const thickness = Math.max(toX(to) - toX(from) - 0.5, 0.8);
    const box = {x: toX(from), y: floor - height, width: thickness, height};
    return svg(clipped ? "rect.dot.float" : "rect.dot.accent", box);
  });
  const [left, right] = range.map(toX);
  const band = svg("rect.chosen", {x: left, y: top, width: right - left, height: floor - top});
  const edges = [left, right].map((x) => svg("line.edge", {x1: x, x2: x, y1: top, y2: floor + 3}));
  const ends =
    right - left > 70
      ? [label(left, 89, "start", short(range[0])), label(right, 89, "end", short(range[1]))]
      : label(Math.min(left, width - 90), 89, "start", span(range));
  return svg("svg.chart", {viewBox: `0 0 ${width} 92`}, band, bars, edges, ends);
}

const span = (range) => range.map(short).join(" to ");

function histogram(layer) {
  const share = layer.clipped < 1e-4 ? "<0.01" : significant(100 * layer.clipped, 2);
  const clipped = layer.clipped > 0 && ` · ${share}% clipped`;
  return html(
    "figure",
    {title: `${layer.label}\n${layer.name}\nseen ${span(layer.seen)}\nchosen ${span(layer.range)}`},
    html("div.name.clip", tail(layer.label, 28)),
    html("div.soft.clip", `${layer.type} · ${decibels(layer.sqnr_db)}`, clipped),
    drawHistogram(layer),
  );
}

// Returns the section, and a function that narrows it to one tensor.
function rangesSection() {
  const orders = {
    "lowest SQNR first": (a, b) => a.sqnr_db - b.sqnr_db,
    "most clipped first": (a, b) => b.clipped - a.clipped,
    "in running order": (a, b) => a.position - b.position,
  };
  const gallery = html("div.histograms");
  const status = html("span.soft");
  const search = html("input", {
    type: "search",
    placeholder: "Filter by name",
    oninput: () => show(),
  });
  const order = html(
    "select",
    {"aria-label": "Order", onchange: () => show()},
    Object.keys(orders).map((name) => html("option", name)),
  );
  const more = html("button", {onclick: () => show(gallery.children.length * 3)}, "Show more");

  function show(limit = HISTOGRAMS_AT_ONCE) {
    const matching = layers.filter(({name, label}) => contains(`${name} ${label}`, search.value));
    gallery.replaceChildren(...matching.sort(orders[order.value]).slice(0, limit).map(histogram));
    status.textContent = `${gallery.children.length} of ${counted(matching.length, "tensor")}`;
    more.hidden = matching.length <= limit;
  }
  show();
  const section = html(
    "section",
    html("h2", "Do the ranges fit?"),
    remark(
      "Each tensor's float values, on a logarithmic scale and rescaled if it was equalized. ",
      "The shaded band is the range that its integers cover. Red values are clipped, which is ",
      "free where the next node treats them alike, as a ReLU does all below 0.",
    ),
    html("div.tools", search, order, more, status),
    gallery,
  );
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
  const points = noisy.map((layer) => [layer.position + 1, layer.sqnr_db]);
  const caption = (layer) => `${tail(layer.label, 48)}: ${decibels(layer.sqnr_db)}`;
  return [
    remark(
      "Each tensor against its float counterpart, with all the error that built up before it. ",
      "Higher is better; 6 dB is one bit. Click a point for its histogram.",
      report.kept_step > 0 && " What training changed on purpose counts as error here too.",
    ),
    lineChart({
      series: [{tone: "accent", points, dots: points.length <= 150}],
      xTitle: "tensors, in running order",
      yTitle: "SQNR (dB)",
      note: {x: worst.position + 1, y: worst.sqnr_db, text: caption(worst)},
      describe: (i) => `${caption(noisy[i])}\n${noisy[i].op}, ${noisy[i].type}`,
      choose: (i) => focus(noisy[i].name),
    }),
  ];
}

function costliestTable(findNode) {
  const worstDb = least(report.costliest.map((tensor) => tensor.alone_db));
  const areAlike = (a, b) => a !== b && a.node === b.node && a.kind === b.kind;
  const sharesNode = (tensor) => report.costliest.some((other) => areAlike(tensor, other));
  const rows = report.costliest.map((tensor) => [
    [
      link(tensor.node || tensor.name, findNode),
      sharesNode(tensor) && html("span.soft", ` tensor ${tensor.name}`),
    ],
    `${tensor.bits}-bit ${tensor.kind === "weight" ? "weights" : tensor.kind}`,
    bar(10 ** ((worstDb - tensor.alone_db) / 10)),
    decibels(tensor.alone_db),
    decibels(tensor.cumulative_db),
  ]);
  return [
    html("h3", "Costliest tensors"),
    remark("The output's SQNR with only that tensor quantized, and with those above it too."),
    table(["Node", "Tensor", "Noise at the output", "#Alone", "#With those above"], rows),
  ];
}

// Says how to get the charts, where they could have been drawn.
function missingCharts() {
  if (report.command === "inspect" || report.layers || !report.quantized) return null;
  if (report.command === "eval" && !wasGiven("against"))
    return remark(sentence("Give the float model, as --against, to see the error at each layer."));
  if (wasGiven("report") || wasGiven("layers")) return null; // a warning has the reason
  return remark(sentence("Give --layers (`layers=True`) to see the error at each layer."));
}

function errorSections(findNode) {
  const ranges = layers.length > 0 ? rangesSection() : null;
  const parts = [
    ranges && errorChart(ranges.focus),
    report.costliest && costliestTable(findNode),
    missingCharts(),
  ];
  if (!parts.some(Boolean)) return ranges?.section;
  return [html("section", html("h2", "Where is the error?"), parts), ranges?.section];
}
