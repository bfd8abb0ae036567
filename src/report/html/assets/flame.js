// The flame graph: the run on top, and under each layer those inside it.

const TYPE_COLOURS = ["blue", "orange", "green", "purple", "yellow", "teal", "pink"];
const FRAME_HEIGHT = 26;

/** The costliest types of innermost layer, which get a colour each. */
function colouredTypes() {
  const totals = new Map();
  for (const { type, children, joules, seconds } of data.layers) {
    if (type && children.length === 0) totals.set(type, (totals.get(type) ?? 0) + (joules ?? seconds));
  }
  const types = [...totals].sort((a, b) => b[1] - a[1]).slice(0, TYPE_COLOURS.length);
  return new Map(types.map(([type], i) => [type, TYPE_COLOURS[i]]));
}

function addFlame() {
  if (data.layers.length === 0) return;
  const card = section("flame", "", "Flame graph");
  const types = colouredTypes();
  const outside = data.outside.map((row) => ({ ...row, label: row.name, children: [], outside: true }));
  const run = { label: "Whole run" };
  let roots;
  const setRoots = (chosen) => {
    roots = chosen;
    run.children = [...roots, ...outside];
    for (const node of run.children) node.parent = run;
  };
  setRoots(foldedModels ?? models);
  let measure = hasEnergy ? "joules" : "seconds";
  let phase = "all";
  let top = run;
  let frames = [];

  const costOf = (node) => (phase === "all" ? node : node[phase] ?? {});
  const valueOf = (node) =>
    node === run ? sum(run.children.map(valueOf)) : costOf(node)[measure] ?? 0;
  const colourOf = (node) =>
    node.outside ? "grey" : (node.children.length === 0 && types.get(node.type)) || "slate";

  // A trace may be nearly all waiting, which would leave the model a sliver.
  const firstTop = () =>
    (roots.length === 1 && valueOf(roots[0]) < 0.2 * valueOf(run) && valueOf(roots[0]) > 0 ? roots[0] : run);
  top = firstTop();

  function describe(node, whole) {
    const cost = node === run ? { [measure]: whole } : costOf(node);
    return [
      joined(node.name || node.label, node.type),
      joined(show.joules(cost.joules), show.seconds(cost.seconds), show.percent(valueOf(node) / whole)),
      cost.high != null && `${intervalWord} ${show.range(cost)}`,
      node.odd && oddWords(node.odd),
    ].filter(Boolean).join("\n");
  }

  function layOut(width) {
    frames = [];
    const above = [];
    for (let node = top.parent; node; node = node.parent) above.unshift(node);
    above.forEach((node, row) => frames.push({ node, row, x: 0, length: width }));
    const place = (node, row, x, length) => {
      if (!(length >= 0.75)) return;
      frames.push({ node, row, x, length });
      // Threads and devices overlap, so children's time may add up to more than their parent's.
      const scale = length / Math.max(valueOf(node), sum(node.children.map(valueOf)));
      for (const child of node.children) {
        place(child, row + 1, x, scale * valueOf(child));
        x += scale * valueOf(child) || 0;
      }
    };
    place(top, above.length, 0, width);
  }

  function focusOn(frame) {
    if (!frame) return;
    for (const other of frames) other.shape.setAttribute("tabindex", other === frame ? 0 : -1);
    frame.shape.focus();
  }

  function zoomTo(node) {
    top = node;
    redraw();
    focusOn(frames.find((frame) => frame.node === node));
    showTip("");
  }

  function onKey(event, frame) {
    const row = frames.filter((other) => other.row === frame.row);
    const action = {
      ArrowLeft: () => focusOn(row[row.indexOf(frame) - 1]),
      ArrowRight: () => focusOn(row[row.indexOf(frame) + 1]),
      ArrowUp: () => focusOn(frames.find((other) => other.node === frame.node.parent)),
      ArrowDown: () => focusOn(frames.find((other) => other.node.parent === frame.node)),
      Enter: () => zoomTo(frame.node),
      " ": () => zoomTo(frame.node),
      Escape: () => zoomTo(run),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  function drawFrame(frame, whole) {
    const { node, row, x, length } = frame;
    const y = row * FRAME_HEIGHT;
    const name = node === run && phase !== "all" ? `All ${phase} passes` : node.label;
    const full = joined(name, show[measure](valueOf(node)));
    const text = widthOf(full) + 12 < length ? full : fitted(name, length - 8);
    const description = describe(node, whole);
    frame.shape = svg("g", {
      class: "frame",
      role: "button",
      tabindex: node === top ? 0 : -1,
      "aria-label": description,
      click: () => zoomTo(node),
      keydown: (event) => onKey(event, frame),
      pointermove: (event) => showTip(description, event.clientX, event.clientY),
      pointerleave: () => showTip(""),
      blur: () => showTip(""),
      focus: () => {
        const box = frame.shape.getBoundingClientRect();
        showTip(description, box.left, box.bottom - 10);
      },
    },
    svg("rect", { x, y, width: Math.max(0.5, length - 1), height: FRAME_HEIGHT - 2, rx: 2.5, fill: paint(colourOf(node)) }),
    text && label(x + 5, y + 16, text, "on-fill"));
    return frame.shape;
  }

  const phases = PHASES.filter((name) => data.layers.some((layer) => layer[name]));
  const change = (apply) => (option) => { apply(option); top = firstTop(); redraw(); };
  card.addTools(
    choice("Width", hasEnergy ? ["energy", "time"] : [],
      change((option) => { measure = option === "time" ? "seconds" : "joules"; })),
    choice("Phase", phases.length > 1 ? ["all", ...phases] : [], change((option) => { phase = option; })),
    choice("Blocks", foldedModels ? ["folded", "each block"] : [],
      change((option) => setRoots(option === "folded" ? foldedModels : models))));
  const redraw = figure(card, (width) => {
    card.heading.textContent = `${measure === "joules" ? energyWord : "Time"}, layer by layer`;
    layOut(width);
    const whole = valueOf(run);
    const keys = [...types].map(([type, colour]) => [colour, type]);
    const [height, key] = legend([...keys, ["slate", "Other layers"], ["grey", "Outside the model"]],
      width, (largest(frames.map((frame) => frame.row)) + 1) * FRAME_HEIGHT + 8);
    return [height, [frames.map((frame) => drawFrame(frame, whole)), key]];
  });
}
