// What has come in lately, and what has been refused.

import { draw, linearScale, tooltip } from "./chart.js";
import { byId, fill, html, isolated, svg } from "./dom.js";
import { BYTE_UNITS, ago, bytePower, bytes, count, number, plural, span, sum } from "./format.js";

const FEWEST_BARS = 30;

export function showTraffic({ traffic: { bars, bar_seconds: width } }) {
  const peak = Math.max(...bars.map((bar) => bar.bytes)) / width;
  const power = bytePower(peak);
  const inUnits = (total) => total / width / 1024 ** power;
  const places = Math.max(bars.length, FEWEST_BARS);
  const third = Math.floor(places / 30) * 10;
  const total = (key) => sum(bars.map((bar) => bar[key]));
  const summary = `${plural(total("updates"), "update")} and ${bytes(total("bytes"))} accepted in the last ` +
    `${span(bars.length * width)}. The peak was ${bytes(peak)}/s.`;
  fill(byId("traffic-note"), summary);
  draw(byId("traffic-chart"), {
    label: summary,
    x: { ticks: [0, third, 2 * third], place: (back) => 1 - (back + 0.5) / places },
    y: linearScale(0, inUnits(peak * width)),
    xText: (back) => ago(back * width),
    yText: (value) => (value === 0 ? "0" : `${number(value)} ${BYTE_UNITS[power]}/s`),
    marks: (across, up) => bars.toReversed().map((bar, back) => {
      const [x, y] = [across(back + 0.4), up(inUnits(bar.bytes))];
      return svg("rect", { class: "trained", x, y, width: across(back - 0.4) - x, height: up(0) - y, rx: 1.5 },
        tooltip(`${plural(bar.updates, "update")} and ${bytes(bar.bytes)} in ${span(width)}`));
    }),
  });
}

function refusal({ name, reason, message, count: times, age_seconds: age }) {
  const when = times > 1 ? `${count(times)} times, last ${ago(age)}` : ago(age);
  return html("li", {},
    html("div", {}, isolated(name || "(no name)"), html("b", {}, reason), html("small", {}, when)),
    html("p", {}, message));
}

export function showRefusals({ refusals: { totals, recent } }) {
  fill(byId("reasons"), totals.map((total) => html("li", {}, `${total.reason} × ${count(total.count)}`)));
  fill(byId("refused"), recent.map(refusal),
    recent.length === 0 && html("li", {}, html("p", { class: "empty" }, "Nothing has been refused.")));
}
