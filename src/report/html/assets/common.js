// Elements, units and controls. Names from the report only ever become text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const root = document.documentElement;
const main = document.querySelector("main");
const svgNamespace = document.querySelector("svg").namespaceURI;
const PHASES = ["forward", "backward", "recompute"];
const hasEnergy = data.joules != null;
const estimated = hasEnergy && data.source !== "measured";
const energyWord = estimated ? "Estimated energy" : "Energy";
const intervalWord = estimated ? "Range" : "95% interval";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(svgNamespace, tag), attributes, children);
const label = (x, y, text, kind, anchor) =>
  svg("text", { x, y, class: kind, "text-anchor": anchor }, text);
const paint = (colour) => `var(--${colour})`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const sum = (values) => values.reduce((a, b) => a + (b ?? 0), 0);

const PREFIXES = ["n", "µ", "m", "", "k", "M", "G", "T", "P", "E"];
const digits = (value) => (value === 0 ? "0" : value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0));
function scaleOf(value) {
  const power = value > 0 ? clamp(Math.floor(Math.log10(value / 0.9995) / 3), -3, 6) : 0;
  return [1000 ** power, PREFIXES[power + 3]];
}
function withUnit(value, unit) {
  const [size, prefix] = scaleOf(value);
  return `${digits(value / size)} ${prefix}${unit}`;
}
/** For an axis, whose values are round. */
const roundWithUnit = (value, unit) => `${+(value / scaleOf(value)[0]).toPrecision(6)} ${scaleOf(value)[1]}${unit}`;
/** Unknown figures are shown as nothing. */
const known = (format) => (value) => (value == null ? "" : format(value));
const about = estimated ? "~" : "";
const show = {
  seconds: known((s) =>
    s >= 7200 ? `${digits(s / 3600)} h` : s >= 600 ? `${digits(s / 60)} min` : withUnit(s, "s")),
  joules: known((value) => about + withUnit(value, "J")),
  watts: known((value) => about + withUnit(value, "W")),
  bytes: known((value) => (value < 1000 ? `${value} B` : withUnit(value, "B"))),
  amount: known((value) => (value < 1000 ? `${Math.round(value)}` : withUnit(value, ""))),
  count: known((value) => value.toLocaleString("en")),
  plain: known((value) => (value < 1 ? `${+value.toPrecision(3)}` : digits(value))),
  percent: known((value) => `${(100 * value).toFixed(1)}%`),
  range: ({ low, high }) =>
    high == null ? "" : `${digits(low / scaleOf(high)[0])}–${withUnit(high, "J")}`,
};
const counted = (count, noun) => `${show.count(count)} ${noun}${count === 1 ? "" : "s"}`;
const oddWords = ({ name, ratio }) => `${name} takes ${+ratio.toPrecision(2)} times as long as its siblings.`;
const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** Round values from `low` to `high`, at most about `count` of them. */
function ticks(low, high, count) {
  const rough = (high - low) / Math.max(1, count);
  if (!(rough > 0)) return [low];
  const size = 10 ** Math.floor(Math.log10(rough));
  const step = size * [1, 2, 5, 10].find((factor) => size * factor >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

const FONT = `12px ${getComputedStyle(root).fontFamily}`;
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = FONT;
const widthOf = (text) => ruler.measureText(text).width;
/** As much of `text` as fits, or nothing. */
function fitted(text, width) {
  let length = Math.min(text.length, Math.floor(width / 3));
  const cut = () => (length < text.length ? `${text.slice(0, length)}…` : text);
  while (length > 0 && widthOf(cut()) > width) length -= Math.ceil(length / 8);
  return length >= Math.min(3, text.length) && length > 0 ? cut() : "";
}

const tip = html("div", { class: "tip", hidden: "" });
document.body.append(tip);
function showTip(text, x, y) {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  const { offsetWidth: width, offsetHeight: height } = tip;
  tip.style.left = `${clamp(x + 12, 4, root.clientWidth - width - 4)}px`;
  tip.style.top = `${y + 16 + height < innerHeight ? y + 16 : y - height - 10}px`;
}
addEventListener("scroll", () => showTip(""), true);

const button = (text, click, name) =>
  html("button", { type: "button", click, "aria-label": name }, text);

/** One of several buttons is down, at first the first. There is no control for a lone option. */
function choice(name, options, chosen) {
  if (options.length < 2) return null;
  const press = (option) => {
    buttons.forEach((one, i) => one.setAttribute("aria-pressed", options[i] === option));
  };
  const buttons = options.map((option) => button(option, () => { press(option); chosen(option); }));
  press(options[0]);
  return html("span", { class: "choice", role: "group", "aria-label": name }, buttons);
}

/** Adds a card to the page and to its menu. */
function section(id, title, menu) {
  const heading = html("h2", { id: `${id}-title` }, title);
  const tools = html("span", { class: "tools" });
  const card = html("section", { id, "aria-labelledby": heading.id }, html("header", {}, heading, tools));
  main.append(card);
  if (menu) document.querySelector("nav").append(linkTo(id, menu));
  return {
    card,
    heading,
    add: (...nodes) => fill(card, {}, nodes),
    addTools: (...nodes) => fill(tools, {}, nodes),
  };
}
const note = (...children) => html("p", { class: "note" }, ...children);
const colourKey = (colour, text) =>
  html("span", { class: "key" }, html("span", { style: `background:${paint(colour)}` }), text);

function linkTo(id, text, kind) {
  // In a notebook's frame, following the link would load the notebook itself.
  const click = (event) => {
    event.preventDefault();
    const target = document.getElementById(id);
    target.tabIndex = -1;
    target.scrollIntoView();
    target.focus({ preventScroll: true });
  };
  return html("a", { href: `#${id}`, class: kind, click }, text);
}

function onResize(node, redraw) {
  let width = node.clientWidth;
  new ResizeObserver(() => {
    if (width !== node.clientWidth) requestAnimationFrame(redraw);
    width = node.clientWidth;
  }).observe(node);
}

/** A drawing as wide as its card. `draw(width)` gives its height and shapes. Returns its redraw. */
function figure(part, draw) {
  const holder = html("div", { class: "figure" });
  const redraw = () => {
    const width = Math.max(280, holder.clientWidth);
    const [height, shapes] = draw(width);
    const size = { width, height, viewBox: `0 0 ${width} ${height}` };
    holder.replaceChildren(
      svg("svg", { ...size, role: "group", "aria-labelledby": part.heading.id }, shapes));
  };
  part.add(holder);
  part.addTools(button("Save SVG", () => saveFigure(holder.firstChild, part.card.id)));
  redraw();
  onResize(holder, redraw);
  return redraw;
}

/** The file carries its own styles, and is light whatever the page is. */
function saveFigure(drawing, name) {
  const theme = root.dataset.theme;
  root.dataset.theme = "light";
  const copy = drawing.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  drawing.querySelectorAll("*").forEach((shape, i) => {
    const style = getComputedStyle(shape);
    const fonts = shape.tagName === "text" ? ["font-family", "font-size", "font-weight"] : [];
    for (const key of ["fill", "stroke", ...fonts]) {
      copies[i].setAttribute(key, style.getPropertyValue(key));
    }
  });
  root.dataset.theme = theme;
  const file = new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" });
  html("a", { href: URL.createObjectURL(file), download: `layerwatt-${name}.svg` }).click();
}

/** Swatches with their text, in lines from `top`. Gives the bottom and the shapes. */
function legend(entries, width, top) {
  let [x, y] = [0, top];
  const shapes = entries.map(([colour, raw]) => {
    const text = fitted(raw, 240);
    const length = widthOf(text) + 32;
    if (x > 0 && x + length > width) [x, y] = [0, y + 20];
    x += length;
    return svg("g", {},
      svg("rect", { x: x - length, y: y + 2, width: 10, height: 10, rx: 2, fill: paint(colour) }),
      label(x - length + 15, y + 11, text, "soft"));
  });
  return [y + 16, shapes];
}

/** Links rows into trees, and gives their roots. Each parent comes before its children. */
function forest(rows) {
  const [roots, path] = [[], []];
  for (const layer of rows) {
    layer.children = [];
    layer.parent = path[layer.depth - 1];
    layer.label = layer.name === "" ? layer.type || "(model)" : layer.label || layer.name;
    // A number alone says little.
    if (/^(\d+|\*)$/.test(layer.label)) layer.label = layer.name.split(".").slice(-2).join(".");
    if (layer.members > (layer.parent?.members ?? 1)) layer.label += ` x${layer.members}`;
    (layer.parent?.children ?? roots).push(layer);
    path[layer.depth] = layer;
  }
  return roots;
}
const models = forest(data.layers);
/** The same with repeated blocks folded and wrappers collapsed, where there are any. */
const foldedModels = data.roles && forest(data.roles);

/** Marks a figure that rests on these phases' MACs: ~ if they are estimated, + if incomplete. */
function markWork(text, phases) {
  const rough = phases.some((phase) => phase?.macsEstimated) && !text.startsWith("~");
  return (rough ? "~" : "") + text + (phases.some((phase) => phase?.incomplete) ? "+" : "");
}
