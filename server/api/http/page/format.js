// Numbers for people.

export const NOTHING = "–";

const WHOLE = new Intl.NumberFormat("en");
const FOUR_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const FOUR_DIGITS_ALWAYS = new Intl.NumberFormat("en", { minimumSignificantDigits: 4, maximumSignificantDigits: 4 });

export const count = (value) => WHOLE.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);

function spell(value, digits) {
  if (typeof value !== "number") return NOTHING;
  const size = Math.abs(value);
  if (size >= 1e7 || (size > 0 && size < 1e-4)) return value.toExponential(2).replace(/\.?0+e/, "e").replace("+", "");
  return size >= 1e4 ? count(Math.round(value)) : digits.format(value);
}

export const number = (value) => spell(value, FOUR_DIGITS);
// With its trailing zeros, so that a column of them lines up.
export const measure = (value) => spell(value, Number.isInteger(value) ? FOUR_DIGITS : FOUR_DIGITS_ALWAYS);

export const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
export const bytePower = (value) => Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);

export function bytes(value) {
  const power = bytePower(value);
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

export function span(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

export function duration(seconds) {
  if (seconds < 1e-3) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 1) return `${(seconds * 1e3).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : span(seconds);
}

export const ago = (seconds) => (seconds < 1 ? "now" : `${span(seconds)} ago`);

export const someOf = (names, total) =>
  names.join(", ") + (total > names.length ? ` and ${count(total - names.length)} more` : "");
