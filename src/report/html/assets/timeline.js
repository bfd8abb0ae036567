// The trace viewer: zooming, panning, picking and searching what spans.js draws.

const MOST_TRACKS_HEIGHT = 420;
const NARROWEST_VIEW = 100; // Nanoseconds.

function whatIsShown({ spans, allSpans, detail, longerThan, averaged, power, allDomains }, whole) {
  const at = (time) => tickText(clamp(time, 0, whole), (detail[1] - detail[0]) / 100, whole);
  return [
    detail
      ? `This page holds ${show.count(spans)} of ${show.count(allSpans)} spans: ` +
        (detail[1] > detail[0] ? `all from ${at(detail[0])} to ${at(detail[1])}, and elsewhere ` : "") +
        `those longer than ${show.seconds(longerThan / 1e9)}. The Perfetto export has them all.`
      : `All ${counted(allSpans, "span")}.`,
    averaged && "Away from the middle of the run, power is averaged over several readings.",
    power.length < allDomains && `Power is shown for ${power.length} of ${allDomains} domains.`,
  ].filter(Boolean).join(" ");
}

/** The middle and length of a few steps where spans are thick, or else of nearly all the spans. */
function firstView(rows, whole) {
  const { steps, timeline: { detail, names } } = data;
  const starts = Float64Array.from(rows.flatMap((row) => [...row.begin])).sort();
  const after = (share) => starts[Math.floor(share * starts.length)] ?? share * whole;
  const [low, high] = detail?.[1] > detail?.[0] ? detail : [after(0.01), after(0.99)];
  if (!steps.found || steps.count < 3) {
    const few = steps.found && !detail && rows.find((row) => names[row.value[0]][1] === "step");
    if (few) return [(few.begin[0] + few.end.at(-1)) / 2, 1.2 * (few.end.at(-1) - few.begin[0])];
    return starts.length < 200 ? [0, whole] : [(low + high) / 2, (detail ? 0.99 : 1.2) * (high - low)];
  }
  const length = Math.min(2.5e9 * steps.mean, detail ? 0.99 * (high - low) : whole);
  return [detail ? (low + high) / 2 : after(0.5), length];
}

function addTimeline() {
  const { timeline } = data;
  const { names, detail } = timeline;
  if (timeline.allSpans === 0 && timeline.power.length === 0) return;
  const [tracks, tracksHeight] = layOutTracks(timeline.tracks, names);
  const rows = tracks.flatMap((track) => track.rows);
  const domains = timeline.power.map(({ name, levels }) => ({ name, ...unpack(levels) }));
  const mostPower = largest(domains.map((domain) => largest(domain.value))) || 1;
  const whole = Math.max(NARROWEST_VIEW, timeline.end, data.seconds * 1e9);
  const height = Math.min(MOST_TRACKS_HEIGHT, tracksHeight);
  const view = {};
  let found = null;
  let picked = null;
  let hits = [];
  let due = false;

  const [axis, spans, power] = [0, 1, 2].map(() => html("canvas"));
  const scroller = html("div", { class: "tracks", tabindex: -1, style: `height:${height}px`, scroll: () => redraw() },
    html("div", { style: `height:${tracksHeight}px` }, spans));
  const viewer = html("div", {
    class: "viewer", tabindex: 0, role: "application",
    "aria-label": "Timeline", "aria-describedby": "timeline-keys",
  }, axis, scroller, domains.length > 0 && power);
  const readout = html("p", { class: "note readout", "aria-live": "polite" });
  const inView = html("span", { class: "soft", id: "in-view" });

  function draw() {
    due = false;
    view.width = Math.max(200, scroller.clientWidth);
    view.gutter = Math.min(150, view.width / 4);
    drawAxis(axis, view, whole, detail);
    drawTracks(spans, height, view, { tracks, names, scroll: scroller.scrollTop, found, picked });
    if (domains.length > 0) drawPower(power, view, domains, mostPower);
  }
  function redraw() {
    if (!due) requestAnimationFrame(draw);
    due = true;
  }

  /** Shows `length` nanoseconds, with `time` at `place`, from 0 to 1, across the view. */
  function look(time, length, place = 0.5) {
    length = clamp(length, NARROWEST_VIEW, whole);
    view.begin = clamp(time - place * length, 0, whole - length);
    view.end = view.begin + length;
    const partial = detail && (view.begin < detail[0] || view.end > detail[1]);
    inView.textContent = `${show.seconds(length / 1e9)} in view` +
      (partial ? "; short spans are left out here" : "");
    redraw();
  }
  const timeAt = (place) => view.begin + place * (view.end - view.begin);
  const zoom = (factor, place = 0.5) => look(timeAt(place), factor * (view.end - view.begin), place);
  const pan = (part) => look(timeAt(0.5 + part), view.end - view.begin);
  const placeOf = (event) =>
    (event.clientX - axis.getBoundingClientRect().left - view.gutter) / (view.width - view.gutter);

  const spanOf = (row, i) => ({ row, i, begin: row.begin[i], end: row.end[i] });
  function describe({ row, i, begin, end }) {
    const [name, kind] = names[row.value[i]];
    return `${name}\n${joined(kind, show.seconds((end - begin) / 1e9), `at ${tickText(begin, 1000, whole)}`)}`;
  }
  function spanUnder(event) {
    const y = event.clientY - spans.getBoundingClientRect().top + scroller.scrollTop;
    const row = rows.find((one) => y >= one.y && y < one.y + ROW_HEIGHT);
    if (!row || event.target !== spans || placeOf(event) < 0) return null;
    const slack = 1 / (view.width - view.gutter);
    const i = firstFrom(row, timeAt(placeOf(event) - slack));
    return row.begin[i] <= timeAt(placeOf(event) + slack) ? spanOf(row, i) : null;
  }
  const powerAt = (time) => domains.map((row) => {
    const i = firstFrom(row, time);
    return `${row.name}: ${row.begin[i] <= time ? show.watts(row.value[i] / 1000) : "no reading"}`;
  }).join("\n");

  function pick(span, prefix) {
    picked = span;
    readout.textContent = joined(prefix, span && describe(span).replace("\n", " · "));
    redraw();
  }
  function frame(span, room) {
    look((span.begin + span.end) / 2, room * (span.end - span.begin));
    const { scrollTop } = scroller;
    if (span.row.y < scrollTop || span.row.y + ROW_HEIGHT > scrollTop + height) {
      scroller.scrollTop = span.row.y - height / 2;
    }
  }

  function search(query) {
    found = query ? names.map(([name]) => name.toLowerCase().includes(query)) : null;
    hits = [];
    for (const row of found ? rows : []) {
      row.value.forEach((name, i) => found[name] && hits.push(spanOf(row, i)));
    }
    hits.sort((a, b) => a.begin - b.begin);
    pick(null, query && `${counted(hits.length, "span")} found${detail ? " on this page" : ""}`);
  }
  function nextHit(direction) {
    if (hits.length === 0) return;
    const at = hits.indexOf(picked);
    const nearby = Math.max(0, hits.findIndex((hit) => hit.begin >= view.begin));
    const next = at < 0 ? nearby : (at + direction + hits.length) % hits.length;
    pick(hits[next], `${next + 1} of ${show.count(hits.length)}`);
    frame(picked, 5);
  }

  let drag = null;
  const jump = (event) => look(placeOf(event) * whole, view.end - view.begin);
  fill(viewer, {
    pointerdown: (event) => {
      if (event.target.tagName !== "CANVAS") return;
      drag = { from: event.clientX, time: timeAt(placeOf(event)), moved: false };
      event.target.setPointerCapture(event.pointerId);
      if (event.target === axis) jump(event);
    },
    pointermove: (event) => {
      if (!drag) {
        const span = spanUnder(event);
        const text = event.target === power ? powerAt(timeAt(placeOf(event))) : span && describe(span);
        return showTip(text, event.clientX, event.clientY);
      }
      showTip("");
      drag.moved ||= Math.abs(event.clientX - drag.from) > 3;
      if (event.target === axis) jump(event);
      else if (drag.moved) look(drag.time, view.end - view.begin, placeOf(event));
    },
    pointerup: (event) => {
      if (drag && !drag.moved) pick(spanUnder(event));
      drag = null;
    },
    pointercancel: () => { drag = null; },
    pointerleave: () => showTip(""),
    dblclick: () => picked && frame(picked, 1.2),
    wheel: (event) => {
      if (event.ctrlKey || event.metaKey) zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), clamp(placeOf(event), 0, 1));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / view.width);
      else return;
      event.preventDefault();
    },
    keydown: (event) => {
      const aliases = { w: "+", "=": "+", s: "-", a: "ArrowLeft", d: "ArrowRight" };
      const action = {
        "+": () => zoom(1 / 1.5),
        "-": () => zoom(1.5),
        0: () => look(0, whole),
        ArrowLeft: () => pan(-0.2),
        ArrowRight: () => pan(0.2),
        ArrowUp: () => scroller.scrollBy(0, -3 * ROW_HEIGHT),
        ArrowDown: () => scroller.scrollBy(0, 3 * ROW_HEIGHT),
        "/": () => searchBox.focus(),
      }[aliases[event.key] ?? event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    },
  }, []);

  const searchBox = html("input", {
    type: "search",
    placeholder: "Find spans",
    "aria-label": "Find spans; Enter goes to the next",
    input: () => search(searchBox.value.trim().toLowerCase()),
    keydown: (event) => event.key === "Enter" && nextHit(event.shiftKey ? -1 : 1),
  });
  const kinds = new Set(names.map(([, kind]) => kind));
  const card = section("timeline", "Timeline", "Timeline");
  card.heading.after(inView);
  card.addTools(searchBox, button("+", () => zoom(0.5), "Zoom in"), button("−", () => zoom(2), "Zoom out"),
    button("Whole run", () => look(0, whole)));
  card.add(viewer, readout,
    note(Object.entries(KIND_COLOURS).filter(([kind]) => kinds.has(kind))
      .map(([kind, colour]) => [colourKey(colour, kind), " "])),
    note(html("span", { id: "timeline-keys" }, "Drag or use the arrow keys to move; Ctrl and the wheel, or + and −, to zoom. "),
      whatIsShown(timeline, whole)));

  look(...firstView(rows, whole));
  draw();
  onResize(viewer, draw);
  root.addEventListener("theme", draw);
}
