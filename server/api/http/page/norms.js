// The norms of the last few rounds' updates: a column of dots for each round.

import { draw, logScale, tooltip } from "./chart.js";
import { byId, fill, html, svg } from "./dom.js";
import { count, number, plural } from "./format.js";

const HALF_COLUMN = 0.36;
const MOST_NAMED = 3;
const NAME_LENGTH = 20;
const FARTHEST = 1e6; // from a median, so that one absurd norm does not flatten the rest

const METHODS = {
  exact: "The L2 norm of each update's change to the model.",
  sampled: "The L2 norm of each update's change, estimated from a sample of large tensors.",
  off: "Norms are not measured, since --norms is off.",
};

// From -1 to 1, and the same for a client in each round.
function sideways(name) {
  let hash = 0;
  for (const character of name) hash = Math.imul(hash ^ character.codePointAt(0), 0x9e3779b1);
  return hash / 2 ** 31;
}

function scaleFor(rounds) {
  const values = rounds.filter(({ median }) => median > 1e-300).flatMap(({ median, low, high, points }) =>
    [low, high, ...points.map(({ norm }) => norm)].filter((value) => value > 0)
      .map((value) => Math.min(Math.max(value, median / FARTHEST), median * FARTHEST)));
  return values.length > 0 ? logScale(Math.min(...values), Math.max(...values)) : logScale(0.1, 1);
}

function column({ round, count: total, median, low, high, points }, across, up) {
  const [left, right] = [across(round - HALF_COLUMN), across(round + HALF_COLUMN)];
  const band = high !== null &&
    svg("rect", { class: "usual", x: left, y: up(high), width: right - left, height: up(low) - up(high), rx: 4 },
      tooltip(`Round ${round}: the median of ${count(total)} is ${number(median)}`));
  return [band, ...points.map(({ name, norm, outlier }) => {
    const [x, y] = [across(round + sideways(name) * HALF_COLUMN * 0.8), up(norm)];
    const says = tooltip(`${name}: ${number(norm)}`);
    return outlier
      ? svg("path", { class: "odd", d: `M${x} ${y - 5}l5 5l-5 5l-5 -5z` }, says)
      : svg("circle", { class: "trained dot", cx: x, cy: y, r: 2.5 }, says);
  })];
}

// Beside the newest round that has outliers, if they are few. Those that would overlap are left to the table.
function names(rounds, across, up) {
  const newest = rounds.findLast(({ points }) => points.some(({ outlier }) => outlier));
  const odd = newest?.points.filter(({ outlier }) => outlier) ?? [];
  if (odd.length > MOST_NAMED) return [];
  const anchor = rounds.indexOf(newest) < (rounds.length - 1) / 2 ? "start" : "end";
  return odd.filter(({ norm }, i) => i === 0 || up(odd[i - 1].norm) - up(norm) > 12).map(({ name, norm }) => {
    const x = across(newest.round + sideways(name) * HALF_COLUMN * 0.8);
    const y = up(norm) < 22 ? up(norm) + 17 : up(norm) - 9;
    const text = name.length > NAME_LENGTH ? `${name.slice(0, NAME_LENGTH - 1)}…` : name;
    return svg("text", { class: "odd", x, y, "text-anchor": anchor }, text);
  });
}

export function showNorms({ norms: rounds, rule, outliers }) {
  fill(byId("norm-note"), METHODS[rule.norms]);
  if (rounds.length === 0) {
    fill(byId("norm-chart"), html("p", { class: "empty" }, "No update has been measured."));
    return;
  }
  const [first, last] = [rounds[0], rounds.at(-1)];
  draw(byId("norm-chart"), {
    label: `The median norm in round ${last.round} is ${number(last.median)}, with ${plural(outliers.count, "outlier")}`,
    x: {
      ticks: rounds.map(({ round }) => round),
      place: (round) => (round - first.round + 0.5) / (last.round - first.round + 1),
    },
    y: scaleFor(rounds),
    marks: (across, up) => [...rounds.flatMap((round) => column(round, across, up)), ...names(rounds, across, up)],
  });
}
