// What runs where. The graph is drawn as a version history is: a row for each node in running order,
// with a lane for each result that is still to be read. That takes linear time, leaves room for each
// node's reason, and stays legible at any depth.

const nodes = report.nodes ?? [];
const ROW = 26, LANE = 14, MOST_LANES = 10, ROWS_PER_BLOCK = 100;
const PLACES = {
  npu: `on the ${report.device}`,
  cpu: `on the ${report.host}, quantized`,
  float: `on the ${report.host}, in float`,
  idle: "carried through",
};

function toneOf(node) {
  if (node.carried) return "idle";
  if (node.placement === "npu") return "npu";
  return node.float ? "float" : "cpu";
}

const laneX = (lane) => 16 + LANE * Math.min(lane, MOST_LANES - 1);

// Gives each node its `lane`, and the path of the `wires` in its row. Returns the width needed.
function routeWires() {
  const lastReader = [], open = new Map(); // the lane of each node whose result is still to be read
  nodes.forEach((node, i) => node.from.forEach((source) => (lastReader[source] = i)));
  const busy = [];
  nodes.forEach((node, i) => {
    const sources = [...new Set(node.from)].map((source) => ({source, lane: open.get(source)}));
    for (const {source, lane} of sources) {
      if (lastReader[source] !== i) continue;
      open.delete(source);
      busy[lane] = false;
    }
    const freed = sources.map(({lane}) => lane).filter((lane) => !busy[lane]);
    const vacant = busy.includes(false) ? busy.indexOf(false) : busy.length;
    node.lane = node.folded ? nodes[i - 1].lane : freed.length ? least(freed) : vacant;
    const x = laneX(node.lane), middle = ROW / 2;
    const passing = busy.slice(0, MOST_LANES).map((taken, lane) => (taken ? `M${laneX(lane)} 0V${ROW}` : ""));
    const arriving = sources.map(({lane}) => `M${laneX(lane)} 0Q${laneX(lane)} ${middle} ${x} ${middle}`);
    node.wires = passing.join("") + arriving.join("");
    if (!(i in lastReader)) return;
    node.wires += `M${x} ${middle}V${ROW}`;
    open.set(i, node.lane);
    busy[node.lane] = true;
  });
  return laneX(most(nodes.map((node) => node.lane))) + 8;
}

function nodeRow(node, railWidth) {
  const numbers = [node.type && `${node.type}${node.shape}`, node.weights && `weights ${node.weights}`];
  const group = report.groups[node.group];
  const step = group && "scale" in group && `scale ${short(group.scale)}, zero point ${group.zero_point}`;
  const title = [node.name, node.module, ...numbers, step, node.reason].filter(Boolean).join("\n");
  return html(`div.row.${toneOf(node)}`, {title},
    svg("svg", {width: railWidth, height: ROW},
      svg("path.wire", {d: node.wires}),
      svg(node.folded ? "circle.hollow" : "circle.dot", {cx: laneX(node.lane), cy: ROW / 2, r: node.folded ? 3.5 : 5})),
    html("span.name.clip", tail(node.name, 44)),
    html("span.clip", node.op, node.weights && html("span.soft", ` ${node.weights.split(" ")[0]}`)),
    html("span.soft.clip", numbers[0]),
    html("span.number.soft", node.macs > 0 && metric(node.macs)),
    html("span.clip", html("b", node.placement === "npu" ? report.device : report.host), node.reason && html(node.placement === "npu" || node.folded ? "span.soft" : "span", ` ${node.reason}`)));
}

// Blocks that are out of sight cost the browser no layout.
function graphView() {
  const railWidth = routeWires(), rows = nodes.map((node) => nodeRow(node, railWidth));
  const blocks = [];
  for (let at = 0; at < rows.length; at += ROWS_PER_BLOCK) {
    const block = rows.slice(at, at + ROWS_PER_BLOCK);
    blocks.push(html("div.rows", {style: `height: ${block.length * ROW}px`}, block));
  }
  const heading = html("div.row.heading", html("span"),
    ["Node", "Operator", "Result"].map((text) => html("span", text)),
    html("span.number", "MACs"), html("span", "Runs on, and why"));
  const nameWidth = Math.min(most(nodes.map((node) => node.name.length)), 44) * 8;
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
    if (stretches.at(-1)?.tone !== toneOf(node)) stretches.push({tone: toneOf(node), x: i, width: 0});
    stretches.at(-1).width++;
  });
  stretches.sort((a, b) => (b.tone === "npu") - (a.tone === "npu")); // the rare ones go on top
  const indexAt = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const index = Math.floor(((event.clientX - box.left) / box.width) * nodes.length);
    return Math.max(0, Math.min(index, nodes.length - 1));
  };
  return svg("svg.overview", {
    viewBox: `0 0 ${nodes.length} 1`,
    preserveAspectRatio: "none",
    onclick: (event) => goTo(() => true, indexAt(event)),
    onpointermove: (event) => showTip(event, nodes[indexAt(event)].name),
    onpointerleave: (event) => showTip(event, null),
  }, stretches.map(({tone, x, width}) =>
    svg(`rect.dot.${tone}`, {x, width: Math.max(width, nodes.length / 500), height: 1})));
}

function reasonsTable(findNode) {
  const byReason = new Map();
  for (const node of nodes.filter((one) => one.placement === "cpu" && !one.folded)) {
    const key = `${node.op} ${node.reason}`;
    if (!byReason.has(key)) byReason.set(key, []);
    byReason.get(key).push(node);
  }
  const macsOf = (alike) => sum(alike.map((node) => node.macs));
  const kinds = [...byReason.values()].sort((a, b) => macsOf(b) - macsOf(a) || b.length - a.length);
  return kinds.length > 0 && [
    html("h3", `Why nodes are on the ${report.host}`),
    table(["First of them", "Operator", "Reason", "#Nodes", "#MACs"], kinds.slice(0, 12).map((alike) => [
      html("button.name", {onclick: () => findNode(alike[0].name)}, alike[0].name),
      alike[0].op, alike[0].reason, String(alike.length), percent(macsOf(alike) / (report.macs || 1), 1),
    ])),
    kinds.length > 12 && html("p.soft", `The graph below has ${counted(kinds.length - 12, "more reason")}.`),
  ];
}

function partitionsTable() {
  const largest = report.partitions.map((partition, index) => ({...partition, index}))
    .sort((a, b) => b.macs - a.macs).slice(0, 5);
  return largest.length > 1 && [
    html("h3", largest.length < report.partitions.length ? "Largest partitions" : "Partitions"),
    table(["Partition", "Starts at", "", "#Nodes", "#MACs"], largest.map(({index, nodes: count, macs}) => [
      String(index), html("span.name", nodes.find((node) => node.partition === index)?.name),
      bar(macs / (report.macs || 1)), String(count), percent(macs / (report.macs || 1), 1),
    ])),
  ];
}

// Returns the section, and a function that shows a node in it.
function placementSection() {
  if (nodes.length === 0) return {findNode() {}};
  const {view, goTo} = graphView();
  const findNode = (name) => {
    goTo((node) => node.name === name);
    view.scrollIntoView({block: "center"});
  };
  const matchesSearch = (node) => `${node.name} ${node.op}`.toLowerCase().includes(search.value.toLowerCase());
  const search = html("input", {
    type: "search",
    placeholder: "Find a node",
    oninput: () => goTo(matchesSearch, 0),
    onkeydown: (event) => event.key === "Enter" && goTo(matchesSearch),
  });
  const onCpu = (node) => node.placement === "cpu";
  const census = Object.entries(PLACES)
    .map(([tone, place]) => [tone, nodes.filter((node) => toneOf(node) === tone && !node.folded).length, place])
    .filter(([, count]) => count > 0);
  const section = html("section", html("h2", `What runs on the ${report.device}?`),
    html("p.soft", `By the rules of the target ${report.target}. The strip is the whole model, from input to output.`),
    overview(goTo),
    legend(census.map(([tone, count, place]) => [tone, `${counted(count, "node")} ${place}`])),
    reasonsTable(findNode), partitionsTable(),
    html("div.tools", search, nodes.some(onCpu) && html("button", {onclick: () => goTo(onCpu)}, `Next on the ${report.host}`)),
    view);
  return {section, findNode};
}
