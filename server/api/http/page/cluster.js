// A cluster's replicas, and what keeps this one, or the round, from going on.

import { byId, fill, html, isolated } from "./dom.js";
import { count, plural } from "./format.js";

function row(replica) {
  const roles = ["leader", "draining"].filter((role) => replica[role]);
  return html("tr", { "data-key": replica.address },
    html("th", { scope: "row", class: "text" }, isolated(replica.address),
      replica.answering && html("small", {}, " · this one")),
    html("td", { class: "text" },
      replica.away ? html("span", { class: "badge alarm" }, "away") : roles.join(", ") || "follower"),
    html("td", {}, count(replica.updates)));
}

export function showCluster({ cluster }) {
  byId("cluster").hidden = !cluster;
  if (!cluster) return;
  fill(byId("members"), plural(cluster.replicas.filter(({ away }) => !away).length, "member"));
  byId("cluster-trouble").hidden = !cluster.trouble;
  fill(byId("cluster-trouble"), isolated(cluster.trouble));
  fill(byId("replicas"), cluster.replicas.map(row));
}
