// Under secure aggregation: the open round's groups, and what became of those of a past round.

import { byId, emptyRow, fill, html, isolated } from "./dom.js";
import { NOTHING, count, plural, someOf } from "./format.js";

const SHOWN_DROPOUTS = 5;
const COLUMNS = 6;

const dropouts = (names, total) => (names.length > 0 ? someOf(names.slice(0, SHOWN_DROPOUTS), total) : count(total));

function row(group) {
  const failed = group.phase === "failed";
  return html("tr", { "data-key": group.number },
    html("th", { scope: "row" }, count(group.number),
      group.attempts > 1 && html("small", {}, ` · attempt ${group.attempts}`)),
    html("td", { class: "text" }, failed ? html("span", { class: "badge alarm" }, "failed") : group.phase,
      failed && isolated(` ${group.reason}`)),
    html("td", {}, count(group.sites)),
    html("td", {}, failed ? NOTHING : count(group.answered)),
    html("td", {}, group.threshold > 0 ? count(group.threshold) : NOTHING),
    html("td", { class: "text" }, group.dropouts > 0 ? isolated(dropouts(group.dropped, group.dropouts)) : NOTHING));
}

export function showGroups({ secure, redacted, state }) {
  byId("secure").hidden = !secure || redacted || state === "finished";
  if (!secure) return;
  fill(byId("ready"), `${plural(secure.ready, "ready site")} without a group`);
  fill(byId("groups"), secure.groups.map(row),
    secure.groups.length === 0 && emptyRow(COLUMNS, "A group forms when enough sites have finished training."));
}

export function groupRemarks({ groups }) {
  const failed = groups.filter(({ phase }) => phase === "failed");
  const total = groups.reduce((sum, group) => sum + group.dropouts, 0);
  return [
    failed.length > 0 && `group ${failed[0].number} failed: ${failed[0].reason}`,
    failed.length > 1 && `${plural(failed.length - 1, "other group")} failed`,
    total > 0 && `${dropouts(groups.flatMap(({ dropped }) => dropped), total)} dropped out`,
  ];
}
