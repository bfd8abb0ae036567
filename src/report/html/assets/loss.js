// Each block of steps' mean loss, against the energy spent by its end.

function addLoss() {
  const blocks = data.loss.filter((block) => block.loss != null);
  if (blocks.length === 0) return;
  const byEnergy = data.loss.every((block) => block.joules != null);
  let spent = 0;
  for (const block of data.loss) block.x = byEnergy ? (spent += block.joules) : block.last;
  const card = section("loss", `Loss against ${byEnergy ? energyWord.toLowerCase() : "steps"}`, "Loss");
  const losses = blocks.map((block) => block.loss);
  const [least, most] = [Math.min(...losses), Math.max(...losses)];
  const margin = 0.08 * (most - least || Math.abs(most) || 1);
  const [low, high] = [least - margin, most + margin];
  const end = blocks.at(-1).x || 1;
  const { knee } = data;

  figure(card, (width) => {
    const [left, right, top, bottom] = [64, width - 24, 20, 220];
    const x = (value) => left + ((right - left) * value) / end;
    const y = (loss) => bottom - ((bottom - top) * (loss - low)) / (high - low);
    const late = knee && blocks.findLast((block) => block.last <= knee.step);
    return [bottom + 40, [
      late && svg("rect", { x: x(late.x), y: top, width: right - x(late.x), height: bottom - top, fill: paint("notice-wash") }),
      ticks(low, high, 5).map((loss) => svg("g", {},
        svg("path", { d: `M${left} ${y(loss)}H${right}`, stroke: paint("line") }),
        label(left - 8, y(loss) + 4, `${+loss.toPrecision(6)}`, "soft", "end"))),
      ticks(0, end, width / 120).map((value) =>
        label(x(value), bottom + 16, byEnergy ? roundWithUnit(value, "J") : show.count(value), "soft", "middle")),
      late && label(right - 8, top + 16, "Diminishing returns", "soft", "end"),
      label(0, 10, "Mean loss", "soft"),
      label((left + right) / 2, bottom + 36, byEnergy ? `${energyWord} so far` : "Steps", "soft", "middle"),
      svg("path", {
        d: `M${blocks.map((block) => `${x(block.x)} ${y(block.loss)}`).join("L")}`,
        fill: "none", stroke: paint("accent"), "stroke-width": 2, "stroke-linejoin": "round",
      }),
      blocks.map((block) => svg("circle", {
        cx: x(block.x), cy: y(block.loss), r: 3.5, stroke: paint("accent"), "stroke-width": 1.5,
        fill: paint(block.progress === false ? "card" : "accent"),
      }, svg("title", {}, joined(`Steps ${block.first}–${block.last}`,
        `loss ${+block.loss.toPrecision(4)}`, show.joules(block.joules))))),
    ]];
  });
  card.add(note("Each point is a block of steps; a hollow one made no progress.",
    knee && ` After step ${knee.step}, the last ${show.percent(knee.improvement)} of the improvement ` +
      `took ${show.percent(knee.energy)} of the energy.`));
}
