// Scales and axes. A chart is drawn at the width of its box, so its text is the same size on any screen.

import { fill, svg } from "./dom.js";
import { number } from "./format.js";

const HEIGHT = 160;
const MARGIN = { top: 12, right: 12, bottom: 22 };
const CHARACTER_WIDTH = 7;

// A scale has `ticks`, and `place`, which takes a value to 0 at its start and 1 at its end.
export function linearScale(low, high, { whole = false, widen = true } = {}) {
  if (high - low <= Math.abs(high) * 1e-9) {
    const room = whole ? 1 : Math.abs(high) / 10 || 1;
    [low, high] = [low === 0 ? 0 : low - room, high + room];
  }
  const rough = Math.max((high - low) / (widen ? 4 : 7), whole ? 1 : 1e-300);
  const magnitude = 10 ** Math.floor(Math.log10(rough));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= rough) ?? 10);
  const first = widen ? Math.floor(low / step) : Math.ceil(low / step);
  const last = widen ? Math.ceil(high / step) : Math.floor(high / step);
  if (widen) [low, high] = [first * step, last * step];
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
  return { ticks, place: (value) => (value - low) / (high - low) };
}

// What is beyond its ends, such as zero, is placed at them.
export function logScale(low, high) {
  const first = Math.floor(Math.log10(low));
  const last = Math.max(Math.min(Math.ceil(Math.log10(high)), 308), first + 1);
  const step = Math.ceil((last - first) / 5);
  const ticks = [];
  for (let power = first; power <= last; power += step) ticks.push(10 ** power);
  return { ticks, place: (value) => Math.min(Math.max((Math.log10(value) - first) / (last - first), 0), 1) };
}

// `marks` gets two functions from values to pixels, and gives the elements to draw.
export function draw(box, { label, x, y, xText = number, yText = number, marks }) {
  const width = box.clientWidth;
  const left = 10 + CHARACTER_WIDTH * Math.max(...y.ticks.map((tick) => yText(tick).length));
  const right = width - MARGIN.right;
  const bottom = HEIGHT - MARGIN.bottom;
  const across = (value) => left + x.place(value) * (right - left);
  const up = (value) => bottom - y.place(value) * (bottom - MARGIN.top);
  const rules = y.ticks.flatMap((tick) => [
    svg("line", { class: "rule", x1: left, x2: right, y1: up(tick), y2: up(tick) }),
    svg("text", { x: left - 7, y: up(tick) + 4, "text-anchor": "end" }, yText(tick)),
  ]);
  const labels = x.ticks.map((tick) =>
    svg("text", { x: across(tick), y: HEIGHT - 4, "text-anchor": "middle" }, xText(tick)));
  const frame = { width, height: HEIGHT, viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label };
  fill(box, svg("svg", frame, rules, labels, marks(across, up)));
}

export const tooltip = (text) => svg("title", {}, text);
