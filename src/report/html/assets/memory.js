// Memory over the step in which it peaked, and who held the peak.

const HOLDER_COLOURS = {
  weights: "slate", gradients: "orange", optimizer: "yellow", activations: "blue", temporaries: "pink", other: "grey",
};
const OWNERS_SHOWN = 8;

const placeWords = ({ layer, phase }) =>
  (layer == null ? phase : `the ${phase} of ${layer || "the model's own code"}`);

/** Gives the bottom and the shapes. */
function memoryCurve({ curve, peak }, width) {
  if (curve.length < 2) return [0, []];
  const [left, top, bottom] = [64, 18, 170];
  const y = (bytes) => bottom - ((bottom - top) * bytes) / peak.bytes;
  const step = (width - left) / curve.length;
  const colourOf = (point) => PHASE_COLOURS[point.phase] ?? (point.phase === "optimizer" ? "yellow" : "grey");
  const keys = new Map(curve.map((point) => [colourOf(point), colourOf(point) === "grey" ? "elsewhere" : point.phase]));
  const [end, key] = legend([...keys], width, bottom + 24);
  return [end + 16, [
    ticks(0, peak.bytes, 4).map((bytes) => svg("g", {},
      svg("path", { d: `M${left} ${y(bytes)}H${width}`, stroke: paint("line") }),
      label(left - 8, y(bytes) + 4, roundWithUnit(bytes, "B"), "soft", "end"))),
    curve.map((point, i) => svg("rect", {
      x: left + i * step, y: y(point.bytes), width: step + 0.5, height: bottom - y(point.bytes), fill: paint(colourOf(point)),
    }, svg("title", {}, `${show.bytes(point.bytes)} in ${placeWords(point)}`))),
    label((left + width) / 2, bottom + 16, "The calls of one step, in their order", "soft", "middle"),
    key,
  ]];
}

function addMemory() {
  const { memory } = data;
  if (!memory) return;
  const { peak, owners, onDevice } = memory;
  const card = section("memory", "What holds the peak of memory", "Memory");
  const shown = owners.slice(0, OWNERS_SHOWN);
  figure(card, (width) => {
    const [top, curve] = memoryCurve(memory, width);
    const left = Math.min(460, width / 2);
    return [top + 22 * shown.length, [curve, shown.map(({ name, kind, bytes }, i) => {
      const y = top + 22 * i;
      const length = ((width - left - 140) * bytes) / shown[0].bytes;
      const words = kind === "activations" ? `activations of ${name.split(".").slice(-4).join(".") || "the model"}` : name;
      return svg("g", {}, svg("title", {}, name),
        label(left - 8, y + 13, fitted(words, left - 12), null, "end"),
        svg("rect", { x: left, y: y + 2, width: Math.max(1, length), height: 15, rx: 2, fill: paint(HOLDER_COLOURS[kind]) }),
        label(left + length + 8, y + 13,
          joined((onDevice ? "~" : "") + show.bytes(bytes), show.percent(bytes / peak.bytes)), "soft"));
    })]];
  });
  const rest = peak.bytes - sum(shown.map((owner) => owner.bytes));
  card.add(note(`The peak is ${show.bytes(peak.bytes)}${peak.phase && `, in ${placeWords(peak)}`}.`,
    rest > 0 && ` Smaller owners hold the other ${show.bytes(rest)}.`,
    onDevice && " The owners are estimated from the sizes of weights and saved tensors."));
}
