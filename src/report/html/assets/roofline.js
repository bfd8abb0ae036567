// The roofline: each role's speed against its work for each byte, under the chip's limits.

const BOUND_COLOURS = { compute: "green", memory: "orange", overhead: "red" };

function addRoofline() {
  const { chip } = data;
  if (!chip?.bandwidth || chip.points.length === 0) return;
  const card = section("roofline", "How well the layers use the chip", "Chip");
  const { points, flops, bandwidth } = chip;
  const ridge = flops / bandwidth;
  const decades = (values, least) => {
    const logs = values.map(Math.log10);
    const high = Math.ceil(Math.max(...logs) + 0.1);
    return [Math.max(high - 7, Math.min(high - least, Math.floor(Math.min(...logs)))), high];
  };
  const across = decades([ridge, ...points.map((point) => point.intensity)], 3);
  const up = decades([flops, ...points.map((point) => point.flops)], 2);
  const powers = ([low, high]) => Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
  const along = (value, [low, high]) => clamp((Math.log10(value) - low) / (high - low), 0, 1);

  figure(card, (width) => {
    const [left, right, top, bottom] = [96, width - 24, 12, 300];
    const x = (intensity) => left + (right - left) * along(intensity, across);
    const y = (rate) => bottom - (bottom - top) * along(rate, up);
    const foot = Math.max(10 ** across[0], 10 ** up[0] / bandwidth);
    const keys = Object.entries(BOUND_COLOURS).map(([bound, colour], i) =>
      [colour, `Bound by ${bound}: ${show.percent(chip.shares[i])} of the time`]);
    const [height, key] = legend(keys, width, bottom + 44);
    return [height, [
      powers(up).map((rate) => svg("g", {},
        svg("path", { d: `M${left} ${y(rate)}H${right}`, stroke: paint("line") }),
        label(left - 8, y(rate) + 4, roundWithUnit(rate, "FLOP/s"), "soft", "end"))),
      powers(across).map((value) => label(x(value), bottom + 16, `${+value.toPrecision(1)}`, "soft", "middle")),
      label((left + right) / 2, bottom + 34, "FLOPs for each byte moved", "soft", "middle"),
      svg("path", {
        d: `M${x(foot)} ${y(foot * bandwidth)}L${x(ridge)} ${y(flops)}H${right}`,
        fill: "none", stroke: paint("accent"), "stroke-width": 2,
      }),
      points.map((point) => svg("circle", {
        cx: x(point.intensity), cy: y(point.flops), r: 3 + 11 * Math.sqrt(point.seconds / points[0].seconds),
        fill: paint(BOUND_COLOURS[point.bound]), "fill-opacity": 0.8, stroke: paint("card"),
      }, svg("title", {}, joined(point.name || "The model's own code", point.phase, show.seconds(point.seconds),
        withUnit(point.flops, "FLOP/s"), `bound by ${point.bound}`)))),
      key,
    ]];
  });
  card.add(note("Each dot is one phase of a role, without its children; its area shows its time. ",
    `The roof is ${withUnit(flops, "FLOP/s")} (${chip.source}) and ${withUnit(bandwidth, "B/s")}, for ${chip.name}. `,
    "Data that fits in a cache can lie above it."));
}
