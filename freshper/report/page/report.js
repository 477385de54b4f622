"use strict";
// Sorts the tables and draws the leaderboard's curves. Names reach the page only as text nodes.
const data = JSON.parse(document.getElementById("curve-data").textContent);
const byId = (id) => document.getElementById(id);
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [340, 250, 52, 14, 8, 40];
const DASHES = ["none", "7 3", "2 3", "9 3 2 3"];
const MOST_BANDS = 5;
const switched = new Map(); // by name, so that a choice holds in every setting

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function html(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// By the number that a cell starts with, or else by its text. Dashes come last.
function sortBy(heading) {
  const table = heading.closest("table");
  const first = heading.textContent === "Value" ? "descending" : "ascending";
  const order = { ascending: "descending", descending: "ascending" }[heading.getAttribute("aria-sort")] ?? first;
  const number = (text) => parseFloat(text.replace("−", "-").replace("∞", "Infinity").replaceAll(",", ""));
  const rows = [...table.tBodies[0].rows].sort((one, other) => {
    const [a, b] = [one, other].map((row) => row.cells[heading.cellIndex].textContent);
    if (a === "–" || b === "–") return (a === "–") - (b === "–");
    const sign = number(a) - number(b) || a.localeCompare(b, "en", { numeric: true });
    return order === "ascending" ? sign : -sign;
  });
  for (const other of table.querySelectorAll("[aria-sort]")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  table.tBodies[0].append(...rows);
}

// From values to pixels, with round ticks.
function scale(values, from, to) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  if (low === high) high = low + 1;
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= (high - low) / 5);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high + step / 1e6; n++) ticks.push(n * step + 0);
  return { ticks, at: (value) => from + ((value - low) / (high - low)) * (to - from) };
}

const tickText = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;
const stroke = (arm) => ({ stroke: arm.colour, "stroke-dasharray": DASHES[arm.dash % DASHES.length] });
const currentView = () => data.views[byId("view").selectedIndex];
const isShown = (arm) => switched.get(arm.name) ?? arm.shown;

function chart({ title, label, curves }, arms) {
  const axis = byId("axis").selectedIndex;
  const drawn = arms.map((arm) => ({ ...arm, ...curves.find((curve) => curve.name === arm.name) }));
  const hasBands = drawn.length <= MOST_BANDS;
  const scaled = drawn.length ? drawn : curves;
  const x = scale(scaled.flatMap((one) => one.x[axis]), LEFT, WIDTH - RIGHT);
  const y = scale(scaled.flatMap((one) => (hasBands ? [...one.low, ...one.high] : one.mean)), HEIGHT - BOTTOM, TOP);
  const points = (one, values) => values.map((value, n) => `${x.at(one.x[axis][n])},${y.at(value)}`);
  const band = (one) => svg("polygon", { points: [...points(one, one.low), ...points(one, one.high).reverse()].join(" "), fill: one.colour });
  const line = (one) => svg("polyline", { points: points(one, one.mean).join(" "), ...stroke(one), "data-name": one.name }, svg("title", {}, one.label));
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${label} on ${title}` },
    ...y.ticks.flatMap((tick) => [
      svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y.at(tick), y2: y.at(tick) }),
      svg("text", { x: LEFT - 5, y: y.at(tick) + 4, class: "end" }, tickText(tick)),
    ]),
    ...x.ticks.flatMap((tick) => [
      svg("line", { x1: x.at(tick), x2: x.at(tick), y1: TOP, y2: HEIGHT - BOTTOM }),
      svg("text", { x: x.at(tick), y: HEIGHT - BOTTOM + 15 }, tickText(tick)),
    ]),
    svg("text", { x: (LEFT + WIDTH - RIGHT) / 2, y: HEIGHT - 6 }, data.axes[axis]),
    svg("text", { transform: `translate(12 ${(TOP + HEIGHT - BOTTOM) / 2}) rotate(-90)` }, label),
    ...(hasBands ? drawn.map(band) : []),
    ...drawn.map(line),
  );
  return html("figure", {}, html("figcaption", {}, title), picture);
}

function drawCharts() {
  const { charts, arms } = currentView();
  byId("charts").replaceChildren(...charts.map((place) => chart(data.charts[place], arms.filter(isShown))));
}

function highlight(arm) {
  const isFaint = (line) => arm !== null && isShown(arm) && line.dataset.name !== arm.name;
  for (const line of document.querySelectorAll("#charts polyline")) line.classList.toggle("faint", isFaint(line));
}

function armSwitch(arm) {
  const box = html("input", { type: "checkbox", checked: isShown(arm) });
  box.addEventListener("change", () => {
    switched.set(arm.name, box.checked);
    drawCharts();
  });
  const sample = svg("svg", { width: 24, height: 8 }, svg("line", { x2: 24, y1: 4, y2: 4, ...stroke(arm) }));
  const label = html("label", {}, box, sample, arm.label);
  label.addEventListener("mouseenter", () => highlight(arm));
  label.addEventListener("mouseleave", () => highlight(null));
  return label;
}

function showView() {
  document.querySelectorAll(".view").forEach((view, place) => (view.hidden = place !== byId("view").selectedIndex));
  byId("switches").replaceChildren(...currentView().arms.map(armSwitch));
  drawCharts();
}

function switchAll(shown) {
  for (const view of data.views) for (const arm of view.arms) switched.set(arm.name, shown);
  showView();
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));
byId("axis").append(...data.axes.map((label) => new Option(label)));
byId("axis").addEventListener("change", drawCharts);
byId("view").addEventListener("change", showView);
byId("all").addEventListener("click", () => switchAll(true));
byId("none").addEventListener("click", () => switchAll(false));
for (const part of document.querySelectorAll(".controls, #explorer")) part.hidden = false;
document.body.classList.add("scripted");
showView();
window.addEventListener("pageshow", showView); // after Back, the browser restores the menu only now
