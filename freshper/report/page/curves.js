// Draws the leaderboard's curves. The page's address holds the chosen setting, axis and arms.
const data = JSON.parse(byId("curve-data").textContent);
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM, LINE] = [340, 270, 52, 14, 28, 40, 16];
const MOST_BANDS = 5;
let chosen = null; // the names of the arms to draw in every setting, once the reader has chosen

const tickText = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;
const currentView = () => data.views[byId("view").selectedIndex];
const isShown = (arm) => (chosen ? chosen.has(arm.name) : arm.shown);
const shownArms = () => currentView().arms.filter(isShown);
const shownCharts = () => currentView().charts.map((place) => data.charts[place]);
const shownCurves = (chart) => shownArms().map((arm) => chart.curves.find((curve) => curve.name === arm.name));
const spent = (curve) => curve.x[byId("axis").selectedIndex];
const lineOf = (arm, y) => svg("line", { x2: 30, y1: y, y2: y, "stroke-width": 3, ...data.styles[arm.name] });
const swatch = (arm) => svg("svg", { width: 30, height: 8 }, lineOf(arm, 4));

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

// It is styled by attributes, so that it looks the same when saved.
function plot(chart) {
  const drawn = shownCurves(chart);
  const hasBands = drawn.length <= MOST_BANDS;
  const scaled = drawn.length ? drawn : chart.curves;
  const x = scale(scaled.flatMap(spent), LEFT, WIDTH - RIGHT);
  const y = scale(scaled.flatMap((one) => (hasBands ? [...one.low, ...one.high] : one.mean)), HEIGHT - BOTTOM, TOP);
  const places = (one, values) => values.map((value, n) => [x.at(spent(one)[n]), y.at(value)]);
  const band = (one) => {
    const points = [...places(one, one.low), ...places(one, one.high).reverse()].join(" ");
    return svg("polygon", { points, fill: data.styles[one.name].stroke, opacity: 0.12 });
  };
  const line = (one) => {
    const look = { fill: "none", "stroke-width": 2, "stroke-linejoin": "round", ...data.styles[one.name] };
    return svg("polyline", { points: places(one, one.mean).join(" "), "data-name": one.name, ...look });
  };
  return svg(
    "g",
    { "font-size": 11, "text-anchor": "middle", fill: "#333" },
    svg("text", { x: WIDTH / 2, y: 16, "font-size": 13, "font-weight": 600, class: "title" }, chart.title),
    ...y.ticks.flatMap((tick) => [
      svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y.at(tick), y2: y.at(tick), stroke: "#e4e4e4" }),
      svg("text", { x: LEFT - 5, y: y.at(tick) + 4, "text-anchor": "end" }, tickText(tick)),
    ]),
    ...x.ticks.flatMap((tick) => [
      svg("line", { x1: x.at(tick), x2: x.at(tick), y1: TOP, y2: HEIGHT - BOTTOM, stroke: "#e4e4e4" }),
      svg("text", { x: x.at(tick), y: HEIGHT - BOTTOM + 15 }, tickText(tick)),
    ]),
    svg("text", { x: (LEFT + WIDTH - RIGHT) / 2, y: HEIGHT - 6 }, byId("axis").value),
    svg("text", { transform: `translate(12 ${(TOP + HEIGHT - BOTTOM) / 2}) rotate(-90)` }, chart.label),
    ...(hasBands ? drawn.map(band) : []),
    ...drawn.map(line),
  );
}

// A chart that gives its curves' values at one evaluation. The arms of a setting share their evaluations.
function figure(chart) {
  const about = { tabindex: 0, role: "img", "aria-label": `${chart.label} on ${chart.title}` };
  const marks = svg("g", {});
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, ...about }, plot(chart), marks);
  const values = html("div", { className: "values", role: "status" });
  const lines = [...picture.querySelectorAll("polyline")];
  let current = Infinity; // the last evaluation

  function read(evaluation) {
    current = Math.max(0, Math.min(evaluation, chart.curves[0].mean.length - 1));
    const mark = (line) => svg("circle", { cx: line.points[current].x, cy: line.points[current].y, r: 3.5, fill: line.getAttribute("stroke") });
    const row = (one) => {
      const [mean, low, high] = [one.mean, one.low, one.high].map((all) => all[current].toFixed(3));
      return html("div", {}, swatch(one), ` ${one.label}: ${mean} (${low} to ${high}) at ${spent(one)[current].toLocaleString("en")}`);
    };
    marks.replaceChildren(...lines.map(mark));
    values.replaceChildren(html("b", {}, `Mean (band) at ${byId("axis").value.toLowerCase()}`), ...shownCurves(chart).map(row));
  }

  function readNearest(event) {
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
    const distance = (point) => Math.hypot(point.x - pointer.x, (point.y - pointer.y) / 10); // mostly sideways
    const points = lines.flatMap((line) => [...line.points].map((point, n) => ({ n, distance: distance(point) })));
    if (points.length) read(points.reduce((best, one) => (one.distance < best.distance ? one : best)).n);
  }

  function clear() {
    marks.replaceChildren();
    values.replaceChildren();
  }

  const frame = html("figure", {}, picture, values);
  frame.addEventListener("pointerdown", readNearest);
  frame.addEventListener("pointermove", readNearest);
  frame.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && clear());
  frame.addEventListener("focusin", () => read(current));
  frame.addEventListener("focusout", clear);
  frame.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    read(current + step);
  });
  return frame;
}

function highlight(arm) {
  const isFaint = (line) => arm !== null && isShown(arm) && line.dataset.name !== arm.name;
  for (const line of document.querySelectorAll("#charts polyline")) line.classList.toggle("faint", isFaint(line));
}

function armSwitch(arm) {
  const box = html("input", { type: "checkbox", checked: isShown(arm) });
  box.addEventListener("change", () => {
    chosen ??= new Set(shownArms().map((one) => one.name));
    if (box.checked) chosen.add(arm.name);
    else chosen.delete(arm.name);
    writeAddress();
    drawCharts();
  });
  const label = html("label", {}, box, swatch(arm), arm.label);
  label.addEventListener("mouseenter", () => highlight(arm));
  label.addEventListener("mouseleave", () => highlight(null));
  return label;
}

function drawCharts() {
  byId("charts").replaceChildren(...shownCharts().map(figure));
}

function showView() {
  document.querySelectorAll(".view").forEach((view, place) => (view.hidden = place !== byId("view").selectedIndex));
  byId("switches").replaceChildren(...currentView().arms.map(armSwitch));
  drawCharts();
}

// The choice goes into the query, since the page's own links replace the fragment.
function writeAddress() {
  const query = new URLSearchParams({ setting: byId("view").value, axis: byId("axis").value });
  if (chosen) query.set("arms", [...chosen].join("\n"));
  history.replaceState(null, "", `?${query}${location.hash}`);
}

function readAddress() {
  const query = new URLSearchParams(location.search);
  for (const [menu, key] of [[byId("view"), "setting"], [byId("axis"), "axis"]]) {
    menu.value = query.get(key);
    menu.selectedIndex = Math.max(0, menu.selectedIndex);
  }
  chosen = query.has("arms") ? new Set(query.get("arms").split("\n").filter(Boolean)) : null;
  showView();
}

function choose(names) {
  chosen = names;
  writeAddress();
  showView();
}

function save(download, type, text) {
  html("a", { download, href: URL.createObjectURL(new Blob([text], { type })) }).click();
}

function saveSvg() {
  const [charts, arms] = [shownCharts(), shownArms()];
  const [width, height] = [WIDTH * charts.length, HEIGHT + LINE * (arms.length + 1)];
  const picture = svg(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": "sans-serif", "font-size": 11 },
    svg("rect", { width, height, fill: "white" }),
    ...charts.map((chart, n) => svg("g", { transform: `translate(${WIDTH * n} 0)` }, plot(chart))),
    ...arms.map((arm, n) =>
      svg("g", { transform: `translate(${LEFT} ${HEIGHT + LINE * (n + 1)})` }, lineOf(arm, -4), svg("text", { x: 36 }, arm.label)),
    ),
  );
  save("curves.svg", "image/svg+xml", new XMLSerializer().serializeToString(picture));
}

function saveCsv() {
  const rows = [["setting", "metric", "arm", "seeds", byId("axis").value, "mean", "low", "high"]];
  for (const chart of shownCharts()) {
    for (const one of shownCurves(chart)) {
      rows.push(...spent(one).map((x, n) => [chart.title, chart.label, one.label, one.seeds, x, one.mean[n], one.low[n], one.high[n]]));
    }
  }
  // A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
  const quoted = (text) => `"${text.replace(/^[=+\-@\t\r']/, "'$&").replaceAll('"', '""')}"`;
  const line = (row) => row.map((cell) => (typeof cell === "string" ? quoted(cell) : cell)).join(",") + "\n";
  save("curves.csv", "text/csv", rows.map(line).join(""));
}

if (data) {
  byId("axis").append(...data.axes.map((label) => new Option(label)));
  for (const menu of [byId("axis"), byId("view")]) menu.addEventListener("change", () => choose(chosen));
  byId("all").addEventListener("click", () => choose(new Set(Object.keys(data.styles))));
  byId("none").addEventListener("click", () => choose(new Set()));
  byId("save-svg").addEventListener("click", saveSvg);
  byId("save-csv").addEventListener("click", saveCsv);
  for (const name of ["popstate", "pageshow"]) window.addEventListener(name, readAddress);
  readAddress();
}
