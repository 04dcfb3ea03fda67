// The top of the page: the run's state, the round at hand, and the privacy spent.

import { showCluster } from "./cluster.js";
import { byId, fill, html, isolated } from "./dom.js";
import { NOTHING, bytes, count, duration, number, plural, someOf, span } from "./format.js";
import { showGroups } from "./secure.js";

const SHOWN_AWAITED = 12;

const STATES = {
  empty: { label: "no model", tone: "waiting", outlook: "Waiting for a client to supply the first model." },
  open: { label: "open", tone: "going" },
  held: { label: "held", tone: "waiting", outlook: "The round opens when an admin releases it." },
  paused: { label: "paused", tone: "waiting", outlook: "An admin has paused the run." },
  publishing: { label: "publishing", tone: "", outlook: "The round has closed, and its model is being written." },
  awaiting_admin: {
    label: "awaiting an admin",
    tone: "waiting",
    outlook: "The round has closed, and waits for an admin's rule to send its result.",
  },
  finished: { label: "finished", tone: "" },
};

// In these states a relay waits for its parent.
const RELAY_OUTLOOKS = {
  empty: "Waiting for the parent's model.",
  held: "The round opens when the parent gives this relay its task.",
  publishing: "The round has closed. Its sum goes to the parent, which publishes the next version.",
};

const stateOf = ({ state, paused }) => (paused && ["open", "held"].includes(state) ? "paused" : state);

export function showState(label, tone) {
  fill(byId("state"), label);
  byId("state").className = `badge ${tone}`;
  document.title = `${label} · fedagg`;
}

function secureOutlook({ secure, redacted, round_seconds: seconds }) {
  if (redacted) return "";
  return secure.ready + secure.groups.length > 0 ? `The first site was ready ${span(seconds)} ago.` : "No site is ready yet.";
}

function openOutlook(status) {
  if (status.secure) return secureOutlook(status);
  if (status.accepted === 0) return "No update has come yet.";
  if (status.redacted) return "";
  const first = `The first update came ${span(status.round_seconds)} ago.`;
  const left = status.round_timeout_seconds - status.round_seconds;
  if (left <= 0) return `${first} The round is past its timeout, and needs ${plural(status.min_clients, "update")}.`;
  if (status.min_clients === status.clients_per_round) return first;
  return `${first} In ${span(left)}, ${count(status.min_clients)} will be enough.`;
}

function outlook(status) {
  const state = stateOf(status);
  const sentences = [
    state === "open" ? openOutlook(status) : (status.upstream && RELAY_OUTLOOKS[state]) || STATES[state]?.outlook,
  ];
  if (status.state === "finished") {
    sentences.push(`Version ${status.version} is the final model.`, status.stopped_early && "The run stopped early.");
  }
  if (status.selected > 0) {
    sentences.push(`Of a cohort of ${count(status.selected)}: ${count(status.outstanding)} outstanding,`,
      `${count(status.refused)} refused, ${count(status.abandoned)} abandoned.`);
  }
  if (status.evaluating.length > 0) sentences.push(`Evaluating version ${status.evaluating.join(", ")}.`);
  if (status.blocked_count > 0) sentences.push(`Blocked: ${someOf(status.blocked.slice(0, 5), status.blocked_count)}.`);
  return sentences.filter(Boolean).join(" ");
}

function showAwaited({ awaited, awaited_count: total }) {
  const names = awaited.slice(0, SHOWN_AWAITED);
  fill(byId("awaited"),
    total > 0 && html("li", { class: "quiet" }, "Awaiting"),
    names.map((name) => html("li", {}, isolated(name))),
    total > names.length && html("li", { class: "quiet" }, `and ${count(total - names.length)} more`));
}

const fact = (term, value, detail, tone) =>
  html("div", {}, html("dt", {}, term), html("dd", { class: tone }, value, html("small", {}, detail)));

function showFacts(status, { rule, redacted, clients, outliers }) {
  const traits = [
    rule.async ? "asynchronous" : "synchronous",
    rule.optimizer !== "none" && rule.optimizer,
    rule.clip_norm > 0 && `clipped to ${number(rule.clip_norm)}`,
  ];
  const last = status.history.at(-1);
  const best = typeof status.best_version === "number" ? `, the best is ${status.best_version}` : "";
  fill(byId("facts"),
    fact("Rule", rule.aggregator, traits.filter(Boolean).join(", ")),
    fact("Model", bytes(status.model_bytes), plural(status.tensors, "tensor")),
    fact("Version", count(status.version), `the newest${best}`),
    last && !last.redacted && fact("Last round", duration(last.seconds), `${bytes(last.payload_bytes)} received`),
    !redacted && fact("Clients", count(clients.count), clients.forgotten ? "the most recent" : "that have reported"),
    !redacted && fact("Outliers", rule.norms === "off" ? NOTHING : count(outliers.count), "by update norm",
      outliers.count > 0 && "odd"));
}

function showPrivacy({ privacy }) {
  byId("privacy").hidden = !privacy;
  if (!privacy) return;
  fill(byId("epsilon"), `ε ${number(privacy.epsilon)} of ${number(privacy.budget)} spent`);
  byId("spent").value = privacy.epsilon / privacy.budget;
  fill(byId("affordable"), `At δ ${number(privacy.delta)}, with noise ${number(privacy.noise)}. `,
    `The rest of the budget covers ${plural(privacy.rounds_left, "round")}.`);
}

function showParent({ upstream }) {
  byId("relay").hidden = !upstream;
  if (!upstream) return;
  fill(byId("parent-state"), upstream.state.replaceAll("_", " "));
  fill(byId("parent"), "Known as ", isolated(upstream.name), " to its parent at ", isolated(upstream.parent), ".");
  byId("parent-trouble").hidden = !upstream.trouble;
  fill(byId("parent-trouble"), `Trying for ${span(upstream.trouble_seconds)}: `, isolated(upstream.trouble));
}

export function showRound(status, board) {
  const { label, tone } = STATES[stateOf(status)] ?? { label: status.state, tone: "" };
  showState(label, tone);
  fill(byId("run"), status.run_id && `Run ${status.run_id} · `, `v${status.server_version}`);
  const finished = status.state === "finished";
  const round = `Round ${count(status.version + 1)}${status.rounds ? ` of ${count(status.rounds)}` : ""}`;
  fill(byId("round"), finished ? `Finished after ${plural(status.version, "round")}` : round);
  fill(byId("tally"), !finished && `${count(status.accepted)} of ${plural(status.clients_per_round, "update")}`);
  byId("progress").value = finished ? 1 : status.accepted / Math.max(status.clients_per_round, 1);
  fill(byId("outlook"), outlook(status));
  showAwaited(status);
  showFacts(status, board);
  showGroups(status);
  showCluster(status);
  showPrivacy(status);
  showParent(status);
}
