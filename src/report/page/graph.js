// What runs where. The graph is drawn as a version history is: a row for each node in running
// order, with a lane for each result that is still to be read. That leaves room for each node's
// reason, and stays legible at any depth.

const ROW = 26; // pixels
const LANE = 14;
const MOST_LANES = 10; // any more are drawn over the last
const ROWS_PER_BLOCK = 100;
const LONGEST_NAME = 44;
const PLACES = {
  npu: `on the ${report.device}`,
  cpu: `on the ${report.host}, quantized`,
  float: `on the ${report.host}, in float`,
  idle: "carried through, or computing on shapes",
};

const onHost = (node) => node.placement === "cpu";
const worksOnHost = (node) => onHost(node) && !node.folded && !node.on_shapes;
const shareOfMacs = (macs) => macs / (report.macs || 1);

// One that all the device's nodes have is said once.
const onDevice = nodes.filter((node) => !onHost(node) && !node.folded && !node.on_shapes);
const caveats = new Set(onDevice.map((node) => node.reason));
const sharedCaveat = caveats.size === 1 ? [...caveats][0] : "";

function toneOf(node) {
  if (node.carried || node.on_shapes) return "idle";
  if (!onHost(node)) return "npu";
  return node.float ? "float" : "cpu";
}

const laneX = (lane) => 16 + LANE * Math.min(lane, MOST_LANES - 1);

// The wires in a node's row: those that pass it, those that end in it, and its own.
function wiresOf(lane, busy, arriving, isRead) {
  const [x, middle] = [laneX(lane), ROW / 2];
  const pass = (taken, other) => (taken ? `M${laneX(other)} 0V${ROW}` : "");
  const arrive = (other) => `M${laneX(other)} 0Q${laneX(other)} ${middle} ${x} ${middle}`;
  const leave = isRead ? `M${x} ${middle}V${ROW}` : "";
  return [...busy.slice(0, MOST_LANES).map(pass), ...arriving.map(arrive), leave].join("");
}

// Gives each node its `lane` and its `wires`, and returns the width that they need. A node takes
// over the leftmost lane that ends in it, or else the first that is free.
function routeWires() {
  const lastReader = [];
  nodes.forEach((node, i) => node.from.forEach((source) => (lastReader[source] = i)));
  const busy = [];
  const laneOf = (source) => nodes[source].lane;
  nodes.forEach((node, i) => {
    const ending = node.from.filter((source) => lastReader[source] === i).map(laneOf);
    for (const lane of ending) busy[lane] = false;
    if (node.folded) node.lane = laneOf(i - 1);
    else if (ending.length > 0) node.lane = least(ending);
    else node.lane = [...busy, false].indexOf(false);
    node.wires = wiresOf(node.lane, busy, node.from.map(laneOf), i in lastReader);
    if (i in lastReader) busy[node.lane] = true;
  });
  return laneX(most(nodes.map((node) => node.lane))) + 8;
}

function nodeDetails(node) {
  const {scale, zero_point} = report.groups[node.group] ?? {};
  const lines = [
    node.name,
    node.module,
    node.type && `${node.type}${node.shape}`,
    scale && `scale ${short(scale)}, zero point ${zero_point}`,
    node.weights && `weights ${node.weights}`,
    node.reason,
  ];
  return lines.filter(Boolean).join("\n");
}

function nodeRow(node, railWidth) {
  const centre = {cx: laneX(node.lane), cy: ROW / 2, r: node.folded ? 3.5 : 5};
  const dot = svg(node.folded ? "circle.hollow" : "circle.dot", centre);
  const weights = node.weights && html("span.soft", ` ${node.weights.split(" ")[0]}`);
  const place = html("b", onHost(node) ? report.host : report.device);
  const why = node.reason !== sharedCaveat && ` ${node.reason}`;
  const reason = html(worksOnHost(node) ? "span" : "span.soft", why);
  return html(
    `div.row.${toneOf(node)}`,
    {title: nodeDetails(node)},
    svg("svg", {width: railWidth, height: ROW}, svg("path.wire", {d: node.wires}), dot),
    html("span.name.clip", tail(fullName(node.name), LONGEST_NAME)),
    html("span.clip", node.op, weights),
    html("span.soft.clip", node.type && `${node.type}${node.shape}`),
    html("span.number.soft", node.macs > 0 && metric(node.macs)),
    html("span.clip", place, reason),
  );
}

// Blocks that are out of sight cost the browser no layout.
function graphView() {
  const railWidth = routeWires();
  const rows = nodes.map((node) => nodeRow(node, railWidth));
  const blocks = [];
  for (let at = 0; at < rows.length; at += ROWS_PER_BLOCK) {
    const block = rows.slice(at, at + ROWS_PER_BLOCK);
    blocks.push(html("div.rows", {style: `height: ${block.length * ROW}px`}, block));
  }
  const heading = html(
    "div.row.heading",
    html("span"),
    ["Node", "Operator", "Result"].map((text) => html("span", text)),
    html("span.number", "MACs"),
    html("span", "Runs on, and why"),
  );
  const longest = most(nodes.map((node) => fullName(node.name).length));
  const nameWidth = Math.min(longest, LONGEST_NAME) * 8;
  const style = `--rail: ${railWidth}px; --name: ${Math.max(nameWidth, 60)}px`;
  const view = html("div.graph", {style, tabindex: 0}, heading, blocks);
  let current = -1;
  // Goes to the next node that `matches`, round and round.
  const goTo = (matches, from = current + 1) => {
    const later = nodes.findIndex((node, i) => i >= from && matches(node, i));
    const found = later >= 0 ? later : nodes.findIndex(matches);
    rows[current]?.classList.remove("found");
    current = found;
    if (found < 0) return;
    rows[found].classList.add("found");
    view.scrollTop = (found - 4) * ROW;
  };
  return {view, goTo};
}

// The whole model in one strip, a stretch for each run of nodes in one place.
function overview(goTo) {
  const stretches = [];
  nodes.forEach((node, i) => {
    if (stretches.at(-1)?.tone !== toneOf(node))
      stretches.push({tone: toneOf(node), x: i, width: 0});
    stretches.at(-1).width++;
  });
  stretches.sort((a, b) => (b.tone === "npu") - (a.tone === "npu")); // the rare ones go on top
  const indexAt = (event) => clamp(Math.floor(across(event) * nodes.length), 0, nodes.length - 1);
  const attributes = {
    viewBox: `0 0 ${nodes.length} 1`,
    preserveAspectRatio: "none",
    onclick: (event) => goTo(() => true, indexAt(event)),
    onpointermove: (event) => showTip(event, nodes[indexAt(event)].name),
    onpointerleave: (event) => showTip(event, null),
  };
  const narrowest = nodes.length / 500;
  const draw = ({tone, x, width}) =>
    svg(`rect.dot.${tone}`, {x, width: Math.max(width, narrowest), height: 1});
  return svg("svg.overview", attributes, stretches.map(draw));
}

function reasonsTable(findNode) {
  const byReason = new Map();
  for (const node of nodes.filter(worksOnHost)) {
    const key = `${node.op} ${node.reason}`;
    if (!byReason.has(key)) byReason.set(key, []);
    byReason.get(key).push(node);
  }
  const macsOf = (alike) => sum(alike.map((node) => node.macs));
  const kinds = [...byReason.values()].sort((a, b) => macsOf(b) - macsOf(a) || b.length - a.length);
  if (kinds.length === 0) return null;
  const rows = kinds
    .slice(0, 12)
    .map((alike) => [
      link(alike[0].name, findNode),
      html("code", alike[0].op),
      alike[0].reason,
      String(alike.length),
      percent(shareOfMacs(macsOf(alike)), 1),
    ]);
  const unlisted = kinds.length - rows.length;
  return [
    html("h3", `Why nodes are on the ${report.host}`),
    table(["First of them", "Operator", "Reason", "#Nodes", "#MACs"], rows),
    unlisted > 0 && remark(`The graph below has ${counted(unlisted, "more reason")}.`),
  ];
}

function partitionsTable(findNode) {
  if (report.partitions.length < 2) return null;
  const numbered = report.partitions.map((partition, index) => ({...partition, index}));
  const largest = numbered.sort((a, b) => b.macs - a.macs).slice(0, 5);
  const rows = largest.map((partition) => [
    String(partition.index),
    link(nodes.find((node) => node.partition === partition.index)?.name, findNode),
    bar(shareOfMacs(partition.macs)),
    String(partition.nodes),
    percent(shareOfMacs(partition.macs), 1),
  ]);
  return [
    html("h3", largest.length < numbered.length ? "Largest partitions" : "Partitions"),
    table(["Partition", "Starts at", "Share of the work", "#Nodes", "#MACs"], rows),
  ];
}

function census() {
  const entries = Object.entries(PLACES).map(([tone, place]) => {
    const count = nodes.filter((node) => toneOf(node) === tone && !node.folded).length;
    return count > 0 && [tone, `${counted(count, "node")} ${place}`];
  });
  return legend(entries.filter(Boolean));
}

function graphTools(goTo) {
  const matches = (node) => contains(`${fullName(node.name)} ${node.op}`, search.value);
  const search = html("input", {
    type: "search",
    placeholder: "Find a node",
    oninput: () => goTo(matches, 0),
    onkeydown(event) {
      if (event.key === "Enter") goTo(matches);
    },
  });
  const next = html("button", {onclick: () => goTo(worksOnHost)}, `Next on the ${report.host}`);
  return html("div.tools", search, nodes.some(worksOnHost) && next);
}

// Returns the section, and a function that shows a node in it.
function placementSection() {
  if (nodes.length === 0) return {findNode() {}};
  const {view, goTo} = graphView();
  const findNode = (name) => {
    goTo((node) => node.name === name);
    view.scrollIntoView({block: "center"});
  };
  const section = html(
    "section",
    html("h2", `What runs on the ${report.device}?`),
    remark(
      `By the rules of ${report.target}`,
      !wasGiven("target") && sentence(", since no --target was given"),
      ". The strip is the whole model, in running order.",
    ),
    sharedCaveat && remark(`For every node on the ${report.device}: ${sharedCaveat}.`),
    overview(goTo),
    census(),
    reasonsTable(findNode),
    partitionsTable(findNode),
    graphTools(goTo),
    view,
  );
  return {section, findNode};
}
