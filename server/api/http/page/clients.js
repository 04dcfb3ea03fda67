// The table of clients. The daemon searches, sorts and pages, so the page never holds more than a few rows.

import { byId, emptyRow, fill, html } from "./dom.js";
import { NOTHING, ago, bytes, count, duration, measure, number, plural, sum } from "./format.js";

const COLUMNS = 8;

const view = { sort: "name", page: 1 };
const sorters = [...document.querySelectorAll("[data-sort]")];
const keyOf = (sort) => sort.replace("-", "");

export function clientsQuery() {
  const query = new URLSearchParams({ ...view, search: byId("search").value });
  if (byId("only-outliers").checked) query.set("only", "outliers");
  return query;
}

export function onClientsQuery(changed) {
  const change = (changes) => {
    Object.assign(view, { page: 1 }, changes);
    changed();
  };
  byId("search").addEventListener("input", () => change());
  byId("only-outliers").addEventListener("change", () => change());
  byId("previous").addEventListener("click", () => change({ page: view.page - 1 }));
  byId("next").addEventListener("click", () => change({ page: view.page + 1 }));
  for (const button of sorters) {
    const { sort } = button.dataset;
    const reversed = sort.startsWith("-") ? keyOf(sort) : `-${sort}`;
    button.addEventListener("click", () => change({ sort: view.sort === sort ? reversed : sort }));
  }
}

const colour = (phase) => ({ "--colour": `var(--phase-${phase})` });
const timeOf = (client) => sum(Object.values(client.seconds));

function phases(client, longest) {
  const times = Object.entries(client.seconds);
  const facts = [
    ...times.map(([phase, seconds]) => [phase, duration(seconds)]),
    ["Received", bytes(client.received_bytes)],
    ["Staged on disk", bytes(client.written_bytes)],
  ];
  const bar = times.map(([, seconds], i) =>
    html("span", { style: { ...colour(i), width: `${(100 * seconds) / longest}%`, "min-width": seconds ? "1px" : "0" } }));
  return html("details", {},
    html("summary", { "aria-label": `Phases of ${client.name}` }, bar),
    html("dl", {}, facts.flatMap(([term, value]) => [html("dt", {}, term), html("dd", {}, value)])));
}

function standing({ standing: judged, round }) {
  if (!judged) return NOTHING;
  const { ratio, outlier } = judged;
  return [
    outlier && html("span", { class: "badge alarm" }, "outlier"),
    judged.round !== round && html("small", {}, `in round ${judged.round}: `),
    ratio >= 0.1 && ratio < 100 ? ratio.toFixed(2) : number(ratio < 1e-100 ? 0 : ratio),
    "×",
  ];
}

// A client that has reported is awaited again if its replica has been lost.
function row(client, { round, awaited }, longest) {
  return html("tr", { "data-key": client.name, class: client.standing?.outlier && "odd" },
    html("th", { scope: "row", class: "text" }, html("bdi", { class: "name" }, client.name)),
    html("td", {}, measure(client.norm)),
    html("td", {}, standing(client)),
    html("td", { class: `text ${client.round >= round && !awaited.includes(client.name) ? "reported" : "earlier"}` },
      `round ${count(client.round)}`, html("small", {}, ` · ${ago(client.age_seconds)}`)),
    html("td", {}, number(client.weight)),
    html("td", {}, bytes(client.received_bytes)),
    html("td", {}, client.latency_seconds > 0 ? duration(client.latency_seconds) : NOTHING),
    html("td", { class: "text" }, client.latency_seconds > 0 ? phases(client, longest) : "at another replica"));
}

function showControls({ matching, page, pages, rows }) {
  view.page = page;
  fill(byId("paging"), plural(matching, "client"), pages > 1 && `, page ${count(page)} of ${count(pages)}`);
  for (const [id, disabled] of [["previous", page === 1], ["next", page === pages]]) {
    Object.assign(byId(id), { disabled, hidden: pages === 1 });
  }
  for (const button of sorters) {
    const order = view.sort.startsWith("-") ? "descending" : "ascending";
    button.parentElement.ariaSort = keyOf(button.dataset.sort) === keyOf(view.sort) ? order : null;
  }
  fill(byId("phases"), Object.keys(rows[0]?.seconds ?? {}).map((phase, i) => html("li", { style: colour(i) }, phase)));
}

// The worst outliers stay at the top, whatever the page, the order or the search.
export function showClients(status, { clients, outliers }) {
  const round = status.state === "finished" ? status.version : status.version + 1;
  const now = { round, awaited: status.state === "open" ? status.awaited : [] };
  const onlyOutliers = byId("only-outliers").checked;
  const pinned = onlyOutliers ? [] : outliers.rows;
  const listed = clients.rows.filter(({ name }) => !pinned.some((other) => other.name === name));
  const longest = Math.max(...[...pinned, ...listed].map(timeOf), 1e-9);
  const unpinned = onlyOutliers ? 0 : outliers.count - pinned.length;
  fill(byId("pinned"), pinned.map((client) => row(client, now, longest)),
    unpinned > 0 && emptyRow(COLUMNS, `${plural(unpinned, "more outlier")}: choose “Only outliers” to see them all.`));
  fill(byId("listed"), listed.map((client) => row(client, now, longest)),
    clients.matching === 0 && emptyRow(COLUMNS, clients.count ? "No client matches." : "No client has reported yet."));
  showControls(clients);
}
