// Elements, numbers and line charts. Strings only ever become text nodes or attribute values.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const nodes = report.nodes ?? [];
const EXACT_DB = 300; // the SQNR that stands for no error at all

// PyTorch's users know a layer by its module, not by the name that export gave it. A name that
// starts with a slash is the module's path already.
const modules = new Map(nodes.map(({name, module}) => [name, name[0] !== "/" && module]));
const fullName = (name) => (modules.get(name) ? `${modules.get(name)} · ${name}` : name);
const wasGiven = (option) => report.call.some(([name]) => name === option);

// Falsy children are left out, and `onclick` and the like take functions.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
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
const contains = (text, part) => text.toLowerCase().includes(part.toLowerCase());
const percent = (x, digits = 2) => `${(100 * x).toFixed(digits)}%`;
const decibels = (db) => (db >= EXACT_DB ? "exact" : `${db.toFixed(1).replace("-", "−")} dB`);

function significant(x, digits) {
  const rounded = Number(x.toPrecision(digits));
  const size = Math.abs(rounded);
  const text = size && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : String(rounded);
  return text.replace("-", "−");
}

const short = (x) => significant(x, 3);

function metric(x, unit = "") {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(x, 1) / 0.9995) / 3));
  return `${short(x / 1000 ** power)}${unit && " "}${["", "k", "M", "G", "T"][power]}${unit}`;
}

const legend = (entries) =>
  html(
    "div.legend",
    entries.map(([tone, text]) => html(`span.${tone}`, html("i"), text)),
  );

// A heading that starts with "#" is that of a column of numbers.
function table(headings, rows) {
  const kind = (i) => (headings[i].startsWith("#") ? ".number" : "");
  const row = (tag, cells) =>
    html(
      "tr",
      cells.map((cell, i) => html(tag + kind(i), cell)),
    );
  const plain = headings.map((heading) => heading.replace("#", ""));
  const body = rows.map((cells) => row("td", cells));
  return html("div.scrolls", html("table", row("th", plain), body));
}

// Options and `commands` in a sentence are set as code.
function sentence(text) {
  const parts = text.split(/(`[^`]+`|(?<!\S)--[a-z][a-z-]*(?: (?:[A-Z]{2,}|normal|best)\b)?)/);
  return parts.map((part, i) => (i % 2 ? html("code", part.replaceAll("`", "")) : part));
}

const link = (name, follow) =>
  html("button.name", {title: name, onclick: () => follow(name)}, tail(fullName(name), 44));
const remark = (...text) => html("p.soft", text);
const bar = (share) => html("div.bar", html("i", {style: `width: ${percent(share)}`}));

const clamp = (x, lo, hi) => Math.max(lo, Math.min(x, hi));

// Without a text, hides it.
function showTip(event, text) {
  const tip = document.getElementById("tip");
  tip.hidden = !text;
  tip.textContent = text;
  tip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${clamp(event.clientY + 16, 0, innerHeight - tip.offsetHeight - 4)}px`;
}

// How far across its element a pointer event is, from 0 to 1.
function across(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return (event.clientX - box.left) / box.width;
}

// Round numbers, about `count` of them, from `lo` or below to `hi` or above.
function ticks(lo, hi, count) {
  const rough = (hi - lo || Math.abs(hi) || 1) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(lo / step);
  const last = Math.max(Math.ceil(hi / step), first + 1);
  return Array.from({length: last - first + 1}, (_, i) => (first + i) * step);
}

// A chart's extent, ticks and mapping, for points whose x are whole numbers.
function frameFor(points, height) {
  const width = clamp(innerWidth - 80, 320, 1040);
  const [left, right, top, bottom] = [56, width - 14, 26, height - 40];
  const xs = points.map(([x]) => x);
  const ys = points.map(([, y]) => y);
  const xLo = least(xs);
  const xHi = Math.max(most(xs), xLo + 1);
  const isShown = (x) => x >= xLo && x <= xHi && Number.isInteger(x);
  const xTicks = ticks(xLo, xHi, width / 100).filter(isShown);
  const yTicks = ticks(least(ys), most(ys), height / 50);
  const toX = (x) => left + 8 + ((x - xLo) / (xHi - xLo)) * (right - left - 16);
  const toY = (y) => bottom - ((y - yTicks[0]) / (yTicks.at(-1) - yTicks[0])) * (bottom - top);
  return {width, height, left, right, top, bottom, xTicks, yTicks, toX, toY};
}

const label = (x, y, anchor, text) => svg("text", {x, y, "text-anchor": anchor}, text);

function drawAxes(frame, xTitle, yTitle) {
  const {left, right, bottom, toX, toY} = frame;
  return [
    frame.yTicks.map((y) => svg("line.grid", {x1: left, x2: right, y1: toY(y), y2: toY(y)})),
    frame.yTicks.map((y) => label(left - 8, toY(y) + 4, "end", significant(y, 5))),
    frame.xTicks.map((x) => label(toX(x), bottom + 18, "middle", String(x))),
    label(0, 12, "start", yTitle),
    label((left + right) / 2, frame.height - 4, "middle", xTitle),
  ];
}

function drawSeries({toX, toY}, {tone, points, dots}) {
  const corners = points.map(([x, y]) => ({cx: toX(x), cy: toY(y), r: 3}));
  const line = svg("polyline.trace", {points: corners.map(({cx, cy}) => `${cx},${cy}`).join(" ")});
  return svg(`g.${tone}`, line, dots && corners.map((corner) => svg("circle.dot", corner)));
}

// Marks a point, or without a `y` draws a vertical line.
function drawNote({width, top, bottom, toX, toY}, {x, y, text}) {
  const at = toX(x);
  const isLine = y === undefined;
  const mark = isLine
    ? svg("line.marker", {x1: at, x2: at, y1: top, y2: bottom})
    : svg("circle.dot.float", {cx: at, cy: toY(y), r: 4.5});
  const level = isLine ? top + 14 : Math.min(toY(y) + 15, bottom + 3);
  const [offset, anchor] = at > width / 2 ? [-10, "end"] : [10, "start"];
  return [mark, svg("g.note", label(at + offset, level, anchor, text))];
}

// Each series is {tone, dots, points: [[x, y], ...]}. `describe` and `choose` take the index of the
// first series' point that is nearest the pointer.
function lineChart({series, xTitle, yTitle, height = 250, note, describe, choose}) {
  const allPoints = series.flatMap((one) => one.points);
  const frame = frameFor(allPoints, height);
  const cursor = svg("line.marker", {y1: frame.top, y2: frame.bottom, visibility: "hidden"});
  const stops = series[0].points.map(([x]) => frame.toX(x));
  const nearest = (event) => {
    const pointer = across(event) * frame.width;
    const distances = stops.map((stop) => Math.abs(stop - pointer));
    return distances.indexOf(least(distances));
  };
  const attributes = {
    viewBox: `0 0 ${frame.width} ${height}`,
    role: "img",
    "aria-label": yTitle,
    cursor: choose ? "pointer" : "default",
    onclick: (event) => choose?.(nearest(event)),
    onpointermove(event) {
      const index = nearest(event);
      fill(cursor, {x1: stops[index], x2: stops[index], visibility: "visible"}, []);
      showTip(event, describe(index));
    },
    onpointerleave(event) {
      cursor.setAttribute("visibility", "hidden");
      showTip(event, null);
    },
  };
  const traces = series.map((one) => drawSeries(frame, one));
  const axes = drawAxes(frame, xTitle, yTitle);
  return svg("svg.chart", attributes, axes, traces, cursor, note && drawNote(frame, note));
}
