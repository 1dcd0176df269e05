// Elements, numbers and line charts. Strings only ever become text nodes or attribute values.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const EXACT_DB = 300; // the SQNR that stands for no error at all

// Falsy children are left out, and `onclick` and the like take functions.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}

// html("td.number.soft", {title: "..."}, "text", child, [more])
function create(namespace, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  element.classList.add(...classes);
  return fill(element, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}
const html = (selector, ...rest) => create("http://www.w3.org/1999/xhtml", selector, rest);
const svg = (selector, ...rest) => create("http://www.w3.org/2000/svg", selector, rest);

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
// Long names are paths, which differ at their end.
const tail = (name, room) => (name.length > room ? `…${name.slice(1 - room)}` : name);
const percent = (x, digits = 2) => `${(100 * x).toFixed(digits)}%`;
const decibels = (db) => (db >= EXACT_DB ? "exact" : `${db.toFixed(1).replace("-", "−")} dB`);

function significant(x, digits) {
  const rounded = Number(x.toPrecision(digits)), size = Math.abs(rounded);
  const text = size && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : String(rounded);
  return text.replace("-", "−");
}

const short = (x) => significant(x, 3);

function metric(x, unit = "") {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(x, 1) / 0.9995) / 3));
  return `${short(x / 1000 ** power)}${unit && " "}${["", "k", "M", "G", "T"][power]}${unit}`;
}

const legend = (entries) =>
  html("div.legend", entries.map(([tone, text]) => html(`span.${tone}`, html("i"), text)));

// `columns` are headings; one that starts with "#" holds numbers.
function table(columns, rows) {
  const kind = (i) => (columns[i].startsWith("#") ? ".number" : "");
  return html("div.scrolls", html("table",
    html("tr", columns.map((heading, i) => html(`th${kind(i)}`, heading.replace("#", "")))),
    rows.map((cells) => html("tr", cells.map((cell, i) => html(`td${kind(i)}`, cell))))));
}

const bar = (share) => html("div.bar", html("i", {style: `width: ${percent(share)}`}));

function showTip(event, text) {
  const tip = document.getElementById("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

// Round numbers, about `count` of them, from `lo` or below to `hi` or above.
function ticks(lo, hi, count) {
  const rough = (hi - lo || Math.abs(hi) || 1) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(lo / step), last = Math.max(Math.ceil(hi / step), first + 1);
  return Array.from({length: last - first + 1}, (_, i) => (first + i) * step);
}

// Each series is {tone, dots, points: [[x, y], ...]}, with whole numbers for x. `describe` and `choose`
// take the index of the first series' point that is nearest the pointer; `notes` are [x, y, text],
// or [x, null, text] for a vertical line.
function lineChart({series, xTitle, yTitle, height = 250, notes = [], describe, choose}) {
  const width = Math.max(320, Math.min(1040, innerWidth - 80));
  const left = 56, right = 14, top = 26, bottom = height - 40;
  const all = series.flatMap((one) => one.points);
  const [xs, ys] = [0, 1].map((axis) => all.map((point) => point[axis]));
  const xLo = least(xs), xHi = Math.max(most(xs), xLo + 1);
  const yTicks = ticks(least(ys), most(ys), height / 50);
  const xTicks = ticks(xLo, xHi, width / 100).filter((x) => x >= xLo && x <= xHi && Number.isInteger(x));
  const toX = (x) => left + 8 + ((x - xLo) / (xHi - xLo)) * (width - left - right - 16);
  const toY = (y) => bottom - ((y - yTicks[0]) / (yTicks.at(-1) - yTicks[0])) * (bottom - top);

  const drawSeries = ({tone, points, dots}) => svg(`g.${tone}`,
    svg("polyline.trace", {points: points.map(([x, y]) => `${toX(x)},${toY(y)}`).join(" ")}),
    dots && points.map(([x, y]) => svg("circle.dot", {cx: toX(x), cy: toY(y), r: 3})));
  const drawNote = ([x, y, text]) => {
    const side = toX(x) > width / 2 ? -1 : 1;
    return [
      y === null ? svg("line.marker", {x1: toX(x), x2: toX(x), y1: top, y2: bottom})
                 : svg("circle.dot.float", {cx: toX(x), cy: toY(y), r: 4.5}),
      svg("text.note", {x: toX(x) + 10 * side, y: y === null ? top + 14 : Math.min(toY(y) + 15, bottom + 3),
                        "text-anchor": side < 0 ? "end" : "start"}, text),
    ];
  };
  const cursor = svg("line.marker", {y1: top, y2: bottom, visibility: "hidden"});
  const chart = svg("svg.chart", {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": yTitle},
    yTicks.map((y) => [
      svg("line.grid", {x1: left, x2: width - right, y1: toY(y), y2: toY(y)}),
      svg("text", {x: left - 8, y: toY(y) + 4, "text-anchor": "end"}, significant(y, 5)),
    ]),
    xTicks.map((x) => svg("text", {x: toX(x), y: bottom + 18, "text-anchor": "middle"}, String(x))),
    svg("text", {x: 0, y: 12}, yTitle),
    svg("text", {x: (left + width) / 2, y: height - 4, "text-anchor": "middle"}, xTitle),
    series.map(drawSeries), cursor, notes.map(drawNote));

  const nearest = (event) => {
    const box = chart.getBoundingClientRect(), x = ((event.clientX - box.left) / box.width) * width;
    const distances = series[0].points.map((point) => Math.abs(toX(point[0]) - x));
    return distances.indexOf(least(distances));
  };
  chart.onpointermove = (event) => {
    const index = nearest(event), x = toX(series[0].points[index][0]);
    fill(cursor, {x1: x, x2: x, visibility: "visible"}, []);
    showTip(event, describe(index));
  };
  chart.onpointerleave = (event) => {
    fill(cursor, {visibility: "hidden"}, []);
    showTip(event, null);
  };
  if (choose) fill(chart, {onclick: (event) => choose(nearest(event)), cursor: "pointer"}, []);
  return chart;
}
