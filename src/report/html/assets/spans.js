// The timeline's spans and power, unpacked and drawn. Times are nanoseconds from the run's start.

const KIND_COLOURS = {
  step: "slate", ...PHASE_COLOURS, input: "red", outside: "grey", operator: "teal",
  launch: "yellow", kernel: "green", copy: "pink", collective: "purple",
};
const ROW_HEIGHT = 18;
const TRACK_GAP = 8;
const AXIS_HEIGHT = 40;
const POWER_HEIGHT = 96;
const POWER_COLOURS = ["power", "accent", "green", "purple", "teal", "pink", "yellow", "red"];

/** From triples of the time since the last start, a length and a value. */
function unpack(triples) {
  const length = triples.length / 3;
  const row = { length, begin: new Float64Array(length), end: new Float64Array(length), value: new Float64Array(length) };
  for (let i = 0, time = 0; i < length; i++) {
    time += triples[3 * i];
    row.begin[i] = time;
    row.end[i] = time + triples[3 * i + 1];
    row.value[i] = triples[3 * i + 2];
  }
  return row;
}

/** The place in `row` of the first item that ends at `time` or later. */
function firstFrom(row, time) {
  let [low, high] = [0, row.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row.end[middle] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Tracks from the top down, and how high they are in all: steps, devices, then busy threads. */
function layOutTracks(packed, names) {
  const order = ({ rows }) =>
    ({ step: 0, kernel: 1, copy: 1, collective: 1 })[names[rows[0][2]][1]] ?? 2;
  const size = ({ rows }) => sum(rows.map((row) => row.length));
  let y = 0;
  const tracks = [...packed]
    .sort((a, b) => order(a) - order(b) ||
      a.group.localeCompare(b.group, "en", { numeric: true }) || size(b) - size(a))
    .map(({ group, name, rows }) => {
      const top = y;
      y += Math.max(rows.length * ROW_HEIGHT, 28) + TRACK_GAP;
      return {
        group, name, top, bottom: y,
        rows: rows.map((row, i) => ({ ...unpack(row), y: top + TRACK_GAP / 2 + i * ROW_HEIGHT })),
      };
    });
  return [tracks, y];
}

/** A cleared canvas, with the means to draw `view` on it to the right of the labels. */
function surface(canvas, height, view) {
  const { width, gutter } = view;
  canvas.style.cssText = `width:${width}px;height:${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  const style = getComputedStyle(root);
  const colours = {};
  const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
  const scale = (width - gutter) / (view.end - view.begin);
  return {
    pen, colour, width, gutter, height,
    x: (time) => clamp(gutter + (time - view.begin) * scale, gutter, width),
    box(name, x, y, across, down) {
      pen.fillStyle = colour(name);
      pen.fillRect(x, y, across, down);
    },
    write(name, text, x, y, room = Infinity) {
      pen.fillStyle = colour(name);
      pen.fillText(fitted(text, room), x, y);
    },
  };
}

/** A tick's time, with as many decimals as tell it from the next. */
function tickText(time, step, end) {
  const [size, unit] = end >= 1e9 ? [1e9, "s"] : end >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  return `${(time / size).toFixed(clamp(Math.ceil(-Math.log10(step / size) - 1e-6), 0, 9))} ${unit}`;
}
const timeTicks = (view) => ticks(view.begin, view.end, (view.width - view.gutter) / 100);

/** The whole run as a strip, with the part in view and the part in full detail; then the ticks. */
function drawAxis(canvas, view, whole, detail) {
  const { box, write, x, width, gutter } = surface(canvas, AXIS_HEIGHT, view);
  const inRun = (time) => gutter + (width - gutter) * clamp(time / whole, 0, 1);
  const stretch = (colour, [begin, end], y, height) =>
    box(colour, inRun(begin), y, Math.max(3, inRun(end) - inRun(begin)), height);
  write("soft", "Whole run", 8, 14);
  box("wash", gutter, 0, width, 18);
  if (detail) stretch("slate", detail, 0, 18);
  stretch("accent", [view.begin, view.end], 5, 8);
  const times = timeTicks(view);
  for (const time of times) {
    box("line", x(time), 22, 1, AXIS_HEIGHT);
    const text = tickText(time, times[1] - times[0] || 1, view.end);
    if (x(time) + widthOf(text) + 6 < width) write("soft", text, x(time) + 4, 34);
  }
  box("line", 0, AXIS_HEIGHT - 1, width, 1);
}

/** Where a name is too long, the part of it that says most. */
function spanLabel(name, kind, room) {
  if (widthOf(name) <= room) return name;
  if (!PHASES.includes(kind)) return name.replace(/^(void |\w+::)+/, "");
  return name.match(/[^./]*(\.\d+)*$/)[0];
}

/** `found` says which names a search has found, if there is one. */
function drawTracks(canvas, height, view, { tracks, names, scroll, found, picked }) {
  const { pen, box, write, x, colour, width, gutter } = surface(canvas, height, view);
  for (const time of timeTicks(view)) box("wash", x(time), 0, 1, height);
  pen.translate(0, -scroll);
  for (const track of tracks) {
    if (track.bottom < scroll || track.top > scroll + height) continue;
    const top = Math.max(track.top, Math.min(scroll, track.bottom - 36));
    write("ink", track.name, 8, top + 16, gutter - 14);
    write("soft", track.group, 8, top + 30, gutter - 14);
    box("line", 0, track.bottom - 1, width, 1);
    for (const row of track.rows) {
      if (row.y + ROW_HEIGHT < scroll || row.y > scroll + height) continue;
      let drawnTo = -1;
      for (let i = firstFrom(row, view.begin); i < row.length && row.begin[i] < view.end; i++) {
        const [left, right] = [x(row.begin[i]), x(row.end[i])];
        const hit = found?.[row.value[i]];
        if (right < drawnTo && !hit) continue; // Its pixel is taken.
        const [name, kind] = names[row.value[i]];
        const length = right - left > 3 ? right - left - 1 : Math.max(hit ? 1.5 : 0.5, right - left);
        drawnTo = left + length;
        pen.globalAlpha = found && !hit ? 0.2 : 1;
        box(KIND_COLOURS[kind], left, row.y, length, ROW_HEIGHT - 1);
        if (length > 28) write("on-fill", spanLabel(name, kind, length - 7), left + 4, row.y + 13, length - 7);
      }
      pen.globalAlpha = 1;
    }
  }
  if (!picked || picked.end < view.begin || picked.begin > view.end) return;
  pen.strokeStyle = colour("ink");
  pen.lineWidth = 1.5;
  pen.strokeRect(x(picked.begin), picked.row.y, Math.max(1, x(picked.end) - x(picked.begin)), ROW_HEIGHT - 1);
}

/** Each domain's milliwatts, on one scale from 0. Where there was no reading there is no line. */
function drawPower(canvas, view, domains, most) {
  const { pen, box, write, x, colour, width, gutter, height } = surface(canvas, POWER_HEIGHT, view);
  const y = (milliwatts) => height - 4 - ((height - 14) * milliwatts) / most;
  box("line", 0, 0, width, 1);
  write("ink", estimated ? "Estimated power" : "Power", 8, 18, gutter - 14);
  domains.slice(0, 4).forEach(({ name }, i) => {
    box(POWER_COLOURS[i], 8, 31 + 16 * i, 10, 3);
    write("soft", name, 23, 36 + 16 * i, gutter - 29);
  });
  domains.forEach((row, index) => {
    const line = new Path2D();
    const area = new Path2D();
    const first = firstFrom(row, view.begin);
    for (let i = first; i < row.length && row.begin[i] < view.end; i++) {
      const [left, right, top] = [x(row.begin[i]), x(row.end[i]), y(row.value[i])];
      line[i > first && row.end[i - 1] >= row.begin[i] ? "lineTo" : "moveTo"](left, top);
      line.lineTo(right, top);
      area.rect(left, top, right - left, y(0) - top);
    }
    pen.fillStyle = pen.strokeStyle = colour(POWER_COLOURS[index % POWER_COLOURS.length]);
    pen.lineWidth = 1.25;
    pen.stroke(line);
    pen.globalAlpha = 0.14;
    pen.fill(area);
    pen.globalAlpha = 1;
  });
  for (const level of ticks(0, most, 4).slice(1)) {
    box("line", gutter, y(level), width, 0.6);
    const text = roundWithUnit(level / 1000, "W");
    box("card", gutter, y(level) - 7, widthOf(text) + 6, 14);
    write("soft", text, gutter + 2, y(level) + 4);
  }
}
