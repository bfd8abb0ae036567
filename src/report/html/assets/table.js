// A sortable table whose rows may form a tree. Arrow keys move among the rows, and fold them.
//
// A column has a `title`, a `value(row)` to sort by, and a `cell(value, row)`; `text` marks words.
// A row may have `children` and be `open`.

const column = (title, value, cell, text) => ({ title, value, cell, text });

// A table opens no more rows than this for a search, to stay quick.
const MOST_FOUND = 1000;

/** `onFound` gets the outermost rows that match a search, or null without one. */
function treeTable(name, firstRoots, firstColumns, onFound) {
  const head = html("tr");
  const body = html("tbody");
  const node = html("div", { class: "scroll" },
    html("table", { role: "treegrid", "aria-label": name }, html("thead", {}, head), body));
  const everyRow = (rows) => rows.flatMap((row) => [row, ...everyRow(row.children ?? [])]);
  let roots = firstRoots;
  let rows = everyRow(roots);
  let wanted = firstColumns;
  let columns = [];
  let sorted = null; // The column, and 1 or -1.
  let matches = null; // The rows that a search found, with their ancestors.
  let lines = [];

  function inOrder(siblings) {
    if (!sorted) return siblings;
    const [{ value, text }, sign] = sorted;
    const compare = text
      ? (a, b) => (value(a) ?? "").localeCompare(value(b) ?? "", "en", { numeric: true })
      : (a, b) => (value(a) ?? -1) - (value(b) ?? -1);
    return [...siblings].sort((a, b) => sign * compare(a, b));
  }

  function addLines(siblings, depth, parent) {
    for (const row of inOrder(siblings)) {
      if (matches && (!matches.has(row) || lines.length >= MOST_FOUND)) continue;
      const line = { row, parent, folds: !matches && row.children?.length > 0 };
      const cells = columns.map(({ value, cell, text }) => html("td",
        text ? { class: text, title: value(row) } : {}, cell(value(row), row)));
      cells[0].style.paddingLeft = `${8 + 14 * depth}px`;
      if (rows.length > roots.length) cells[0].prepend(html("span", { class: "twist" }));
      line.node = html("tr", {
        tabindex: lines.length === 0 ? 0 : -1,
        class: row.faint ? "soft" : null,
        "aria-level": depth + 1,
        "aria-expanded": line.folds ? Boolean(row.open) : null,
        click: () => fold(line, !row.open),
        keydown: (event) => onKey(event, line),
      }, cells);
      lines.push(line);
      if (matches || row.open) addLines(row.children ?? [], depth + 1, line);
    }
  }

  function redraw() {
    lines = [];
    addLines(roots, 0);
    body.replaceChildren();
    for (const line of lines) body.append(line.node);
    columns.forEach((one, i) => {
      const order = sorted?.[0] === one && (sorted[1] > 0 ? "ascending" : "descending");
      if (order) head.children[i].setAttribute("aria-sort", order);
      else head.children[i].removeAttribute("aria-sort");
    });
  }

  function focusOn(line) {
    if (!line) return;
    for (const other of lines) other.node.tabIndex = other === line ? 0 : -1;
    line.node.focus();
  }

  function fold(line, open) {
    if (!line.folds) return;
    line.row.open = open;
    redraw();
    focusOn(lines.find((other) => other.row === line.row));
  }

  function onKey(event, line) {
    const at = lines.indexOf(line);
    const action = {
      ArrowUp: () => focusOn(lines[at - 1]),
      ArrowDown: () => focusOn(lines[at + 1]),
      Home: () => focusOn(lines[0]),
      End: () => focusOn(lines.at(-1)),
      ArrowRight: () => fold(line, true),
      ArrowLeft: () => (line.folds && line.row.open ? fold(line, false) : focusOn(line.parent)),
      Enter: () => fold(line, !line.row.open),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  /** Each press goes on: the useful order, its reverse, the rows' own. */
  function sortBy(one) {
    const first = one.text ? 1 : -1;
    if (sorted?.[0] !== one) sorted = [one, first];
    else sorted = sorted[1] === first ? [one, -first] : null;
    redraw();
  }

  /** Columns in which nothing is known are left out. */
  function setColumns(all) {
    wanted = all;
    columns = all.filter((one, i) => i === 0 || rows.some((row) => (one.value(row) ?? "") !== ""));
    if (!columns.includes(sorted?.[0])) sorted = null;
    head.replaceChildren(...columns.map((one) =>
      html("th", { scope: "col", class: one.text }, button(one.title, () => sortBy(one)))));
    redraw();
  }

  function search() {
    const query = searchBox.value.trim().toLowerCase();
    const found = [];
    const has = (text) => (text ?? "").toLowerCase().includes(query);
    const visit = (row, isInside) => {
      // "lora" means the layers that are named so, and not the LoraModel around them.
      const isMatch = has(row.name) ||
        (has(row.type) && !everyRow(row.children ?? []).some((one) => !one.isOperator && has(one.name)));
      if (isMatch && !isInside && !row.isOperator) found.push(row);
      const below = (row.children ?? []).filter((child) => visit(child, isInside || isMatch));
      if (isMatch || below.length > 0) matches.add(row);
      return matches.has(row);
    };
    matches = query ? new Set() : null;
    if (query) for (const row of roots) visit(row, false);
    onFound?.(query ? found : null);
    redraw();
  }

  function setRows(others) {
    roots = others;
    rows = everyRow(roots);
    search();
    setColumns(wanted);
  }

  setColumns(firstColumns);
  const searchBox = html("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": `Filter ${name}`,
    input: search,
  });
  return { node, searchBox, setColumns, setRows };
}

/** Bars side by side, as [colour, share of the width], and the interval of their sum. */
function meter(bars, low, high) {
  const percent = (share) => `${100 * clamp(share, 0, 1)}%`;
  return html("span", { class: "meter", "aria-hidden": true },
    bars.map(([colour, share]) =>
      html("span", { style: `width:${percent(share)};background:${paint(colour)}` })),
    high > low && html("span", { class: "whisker", style: `left:${percent(low)};right:${percent(1 - high)}` }));
}
