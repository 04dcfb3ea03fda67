// Past rounds: a curve for each metric, and a table that has the same numbers.

import { draw, linearScale, tooltip } from "./chart.js";
import { byId, emptyRow, fill, html, isolated, svg } from "./dom.js";
import { NOTHING, bytes, count, duration, measure, number, someOf } from "./format.js";
import { groupRemarks } from "./secure.js";

const MOST_METRICS = 12;
const MOST_DOTS = 30;

const metricOf = (row, name) => (row && Object.hasOwn(row.metrics, name) ? row.metrics[name] : undefined);

const metricNames = (rows) =>
  [...new Set(rows.toReversed().flatMap((row) => Object.keys(row.metrics)))].slice(0, MOST_METRICS).sort();

function seriesOf(status, name) {
  const series = (kind, rows, versionOf) => ({
    kind,
    points: rows.map((row) => [versionOf(row), metricOf(row, name)]).filter(([, value]) => value !== undefined),
  });
  return [
    series("trained", status.history, (row) => row.round),
    series("evaluated", status.evaluations, (row) => row.version),
  ].filter(({ points }) => points.length > 0);
}

function drawCurve(box, name, series) {
  const all = series.flatMap(({ points }) => points);
  const range = (axis) => [Math.min(...all.map((point) => point[axis])), Math.max(...all.map((point) => point[axis]))];
  const ends = series.map(({ kind, points }) => `${kind} from ${number(points[0][1])} to ${number(points.at(-1)[1])}`);
  draw(box, {
    label: `${name}: ${ends.join(", ")}`,
    x: linearScale(...range(0), { whole: true, widen: false }),
    y: linearScale(...range(1)),
    marks: (across, up) => series.flatMap(({ kind, points }) => [
      svg("polyline", { class: kind, points: points.map(([x, y]) => `${across(x)},${up(y)}`).join(" ") }),
      ...points.map(([x, y]) =>
        svg("circle", { class: kind, cx: across(x), cy: up(y), r: points.length > MOST_DOTS ? 1.5 : 2.5 },
          tooltip(`Version ${x}: ${number(y)}`))),
    ]),
  });
}

// The figures are laid out before any is drawn, since each one's width depends on how many there are.
function showCurves(status) {
  const names = metricNames([...status.history, ...status.evaluations]);
  const figures = byId("curves");
  byId("metrics").hidden = names.length === 0;
  if (figures.children.length !== names.length) {
    figures.replaceChildren(...names.map(() => html("figure", {}, html("figcaption"), html("div", { class: "chart" }))));
  }
  names.forEach((name, i) => {
    const [caption, box] = figures.children[i].children;
    const series = seriesOf(status, name);
    fill(caption, isolated(name), series.map(({ kind, points }) => html("b", { class: kind }, number(points.at(-1)[1]))));
    drawCurve(box, name, series);
  });
}

function remarks(round) {
  return [
    round.epsilon && `ε ${number(round.epsilon)}`,
    round.timed_out && "timed out",
    round.closed_by_admin && "closed by an admin",
    typeof round.restored_version === "number" && `rolled back to version ${round.restored_version}`,
    round.upstream && round.upstream !== "counted" && `${round.upstream} at the parent`,
    round.upstream && round.discarded && `${count(round.discarded)} dropped`,
    ...(round.discarded_sums ?? []).map(({ replica, updates }) => `${count(updates)} lost with ${replica}, and asked for again`),
    ...groupRemarks(round),
    round.abstained && `${count(round.abstained)} abstained`,
    round.relays && `${count(round.relayed)} relayed`,
    round.clipped && `${count(round.clipped)} clipped`,
    typeof round.truncation_error === "number" && `truncation error ${(100 * round.truncation_error).toFixed(2)}%`,
    round.max_staleness && `staleness up to ${round.max_staleness}`,
    round.left_out_count && `left out ${someOf(round.left_out, round.left_out_count)}`,
    round.missing_count && `missing ${someOf(round.missing, round.missing_count)}`,
  ].filter(Boolean).join("; ");
}

function columnsOf({ history, evaluations }) {
  const evaluated = new Map(evaluations.map((row) => [row.version, row]));
  const unlessRedacted = (text) => (round) => (round.redacted ? NOTHING : text(round));
  return [
    { title: "Round", text: (round) => count(round.round) },
    { title: "Updates", text: (round) => count(round.accepted) },
    { title: "Time", text: unlessRedacted((round) => duration(round.seconds)) },
    { title: "Received", text: unlessRedacted((round) => bytes(round.payload_bytes)) },
    history.some(remarks) && { title: "Notes", text: remarks, align: "text" },
    ...metricNames(history).map((name) => ({ title: name, text: (round) => measure(metricOf(round, name)) })),
    ...metricNames(evaluations).map((name) => ({
      title: `evaluated ${name}`,
      text: (round) => measure(metricOf(evaluated.get(round.round), name)),
    })),
  ].filter(Boolean);
}

export function showHistory(status) {
  showCurves(status);
  const columns = columnsOf(status);
  fill(byId("history-columns"),
    html("tr", {}, columns.map(({ title, align }) => html("th", { scope: "col", class: align }, title))));
  fill(byId("history-rows"),
    status.history.toReversed().map((round) =>
      html("tr", {}, columns.map(({ text, align }) => html("td", { class: align }, text(round))))),
    status.history.length === 0 && emptyRow(columns.length, "No round has closed yet."));
}
