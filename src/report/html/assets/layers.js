// The tables of layers, regions, ranks, operators and kernels.

const PHASE_COLOURS = { forward: "blue", backward: "orange", recompute: "purple" };
const OPEN_ROWS = 24;
const capital = (word) => word[0].toUpperCase() + word.slice(1);
const field = (title, key, format) => column(title, (row) => row[key], format);
const asIs = (text) => text;

/** The tree's rows, open as deep as is easy to take in. A layer's own operators come last in it. */
function layerRows(roots, outside) {
  const rowOf = (layer) => ({
    ...layer,
    calls: layer.forward?.calls || null,
    children: [...layer.children.map(rowOf), ...(layer.operators ?? []).map(({ name, calls, seconds, device }) =>
      ({ name, label: name, type: "(operator, as traced)", calls, seconds: device ?? seconds, faint: true, isOperator: true }))],
  });
  const rows = roots.map(rowOf);
  for (let level = rows, shown = rows.length; level.length > 0; ) {
    const next = level.flatMap((row) => row.children ?? []);
    shown += next.length;
    if (shown > OPEN_ROWS && level !== rows) break;
    for (const row of level) row.open = row.children?.some((child) => !child.faint);
    level = next.filter((row) => !row.faint);
  }
  return [...rows, ...outside.map((row) => ({ ...row, label: row.name, type: "(outside)", faint: true }))];
}

/** Each way to see the layers, as its name and its rows. The first is shown at first. */
function layerViews() {
  // Only layers know their operators.
  const hasOperators = data.layers.some((layer) => layer.operators);
  const layers = ["layers", layerRows(models, data.outside)];
  const folded = foldedModels ? [["folded", layerRows(foldedModels, data.outside)]] : [];
  const others = [["types", data.types], ["prefill", data.prefill], ["decode", data.decode]]
    .filter(([, rows]) => rows.length > 1).map(([name, rows]) => [name, layerRows(forest(rows), [])]);
  return [...(hasOperators ? [layers, ...folded] : [...folded, layers]), ...others];
}

function sumWords(rows) {
  const total = (key) => (rows.some((row) => row[key] != null) ? sum(rows.map((row) => row[key])) : null);
  const share = total("ofSteps");
  return `Sum of ${counted(rows.length, "matching row")}: ` +
    joined(show.seconds(total("seconds")), show.joules(total("joules")),
      share != null && `${show.percent(share)} of the steps`);
}

function addLayers() {
  const rowViews = layerViews();
  const rows = rowViews[0][1];
  if (rows.length === 0 || (models.length === 0 && !hasEnergy)) return;
  const measure = hasEnergy ? "joules" : "seconds";
  const phases = PHASES.filter((phase) => data.layers.some((layer) => layer[phase]));
  // An estimate's range is the same factor on every row, and would dwarf the bars.
  const whiskers = hasEnergy && !estimated;
  const most = largest(rows.map((row) => (whiskers ? row.high : row[measure]) ?? 0)) || 1;
  const bars = (value, row) => value != null && meter(
    row.faint ? [["grey", value / most]]
      : phases.map((phase) => [PHASE_COLOURS[phase], (row[phase]?.[measure] ?? 0) / most]),
    row.low / most, whiskers ? row.high / most : 0);
  const byPhase = (title, key, format) => phases.map((phase) =>
    column(`${capital(phase)} ${title}`.trim(), (row) => row[phase]?.[key], format));
  const workByPhase = (title, key, format) => phases.map((phase) =>
    column(`${capital(phase)} ${title}`, (row) => row[phase]?.[key],
      (value, row) => value != null && markWork(format(value), [row[phase]])));
  const overPhases = (key) => (row) =>
    phases.some((phase) => row[phase]?.[key] != null) ? sum(phases.map((phase) => row[phase]?.[key])) : null;

  const names = [
    column("Layer", (row) => row.name, (_, row) => row.label, "text"),
    column("Type", (row) => row.type, asIs, "text soft"),
  ];
  const views = Object.entries({
    cost: [
      field("Calls", "calls", show.count),
      field("Time", "seconds", show.seconds),
      ...(phases.length > 1 ? byPhase("", measure, show[measure]) : []),
      field(energyWord, "joules", show.joules),
      column(intervalWord, (row) => row.high, (_, row) => show.range(row)),
      field("Share", "share", show.percent),
      field("Of steps", "ofSteps", show.percent),
      field(hasEnergy ? "By phase" : "Time by phase", measure, bars),
    ],
    work: [
      ...workByPhase("MACs", "macs", show.amount),
      ...workByPhase("GFLOP/s", "gflops", show.plain),
      ...workByPhase("per GMAC", "perGmac", show.joules),
      column("Bytes moved", overPhases("moved"), show.bytes),
      column("Host time", overPhases("host"), show.seconds),
      column("Device time", overPhases("device"), show.seconds),
    ],
    memory: [
      field("Parameters", "params", show.amount),
      field("Weights", "parameters", show.bytes),
      field("Gradients", "gradients", show.bytes),
      field("Optimizer", "optimizer", show.bytes),
      field("Outputs", "outputs", show.bytes),
      field("Saved for backward", "saved", show.bytes),
      field("Device peak", "peak", show.bytes),
    ],
  }).filter(([name, columns]) =>
    name === "cost" || columns.some(({ value }) => data.layers.some((layer) => value(layer) != null)));

  const title = models.length > 0 ? "Layers" : "Activities";
  const card = section("layers", title, title);
  const total = html("p", { class: "note readout", role: "status" });
  const table = treeTable("layers", rows, [...names, ...views[0][1]],
    (found) => { total.textContent = found ? sumWords(found) : ""; });
  const rowChoice = choice("Rows", rowViews.map(([name]) => name),
    (name) => table.setRows(new Map(rowViews).get(name)));
  card.addTools(table.searchBox, rowChoice, choice("Columns", views.map(([name]) => name),
    (name) => table.setColumns([...names, ...new Map(views).get(name)])));
  const odd = (data.roles ?? []).filter((role) => role.odd).slice(0, 3);
  card.add(table.node, total, odd.length > 0 && note(odd.map((role) => oddWords(role.odd)).join(" ")), note(
    phases.map((phase) => colourKey(PHASE_COLOURS[phase], phase)),
    " Totals over the run, with children. “Of steps” leaves out start-up and shutdown.",
    whiskers && " Whiskers are 95% intervals.",
    data.layers.length < data.allLayers &&
      ` These are the costliest ${show.count(data.layers.length)} of ${show.count(data.allLayers)} layers.`));
}

function addRanking(title, rows, all, measure, colour, columns, remark) {
  if (rows.length === 0) return;
  const card = section(title.toLowerCase(), title, title);
  const most = largest(rows.map((row) => row[measure] ?? 0)) || 1;
  const table = treeTable(title.toLowerCase(), rows, [
    column("Name", (row) => row.name, asIs, "text wide"),
    field("Calls", "calls", show.count),
    ...columns,
    field("Relative", measure, (value) => meter([[colour, (value ?? 0) / most]])),
  ]);
  table.node.style.maxHeight = "290px";
  card.addTools(table.searchBox);
  card.add(table.node, note(joined(
    rows.length < all ? `The first ${rows.length} of ${show.count(all)}` : `${all} in all`, remark)));
}

function addJob() {
  const { straggler } = data;
  const measure = hasEnergy ? "joules" : "seconds";
  const costs = [field("Time", "seconds", show.seconds), field(energyWord, "joules", show.joules)];
  addRanking("Regions", data.regions, data.allRegions, measure, "purple",
    [...costs, field("Tokens", "tokens", show.count), field("Per token", "perToken", show.joules)]);
  const ranks = data.ranks.map((row) =>
    ({ ...row, name: joined(row.rank == null ? `Process ${row.pid}` : `Rank ${row.rank}`, row.host) }));
  addRanking("Ranks", ranks, data.allRanks, measure, "purple",
    [column("Status", (row) => row.status, asIs, "text"), field("Steps", "steps", show.count),
      field("In collectives", "collectives", show.seconds), ...costs],
    straggler && `the others wait for rank ${straggler.rank}, for ${show.seconds(straggler.seconds)} in all`);
}

function addOperations() {
  const { operators, kernels, eagerShare, deviceShare, tracedSteps } = data;
  const traced = tracedSteps && `in ${counted(tracedSteps, "traced step")}`;
  addRanking("Operators", operators, data.allOperators,
    operators.some((row) => row.device > 0) ? "device" : "seconds", "blue",
    [field("Host time", "seconds", show.seconds), field("Device time", "device", show.seconds)],
    joined(traced, eagerShare != null && `${show.percent(eagerShare)} of their time is eager`,
      deviceShare != null && `${show.percent(deviceShare)} of executions are on a device`));
  addRanking("Kernels", kernels, data.allKernels, "seconds", "green",
    [field("Time", "seconds", show.seconds), field(energyWord, "joules", show.joules)], traced);
}
