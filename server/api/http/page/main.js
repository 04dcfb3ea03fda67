// Asks the daemon for its status and its board once a second, while the page can be seen.

import { clientsQuery, onClientsQuery, showClients } from "./clients.js";
import { byId, fill } from "./dom.js";
import { showHistory } from "./history.js";
import { showNorms } from "./norms.js";
import { showRound, showState } from "./round.js";
import { showRefusals, showTraffic } from "./traffic.js";

const INTERVAL = 1000;
const TYPING_PAUSE = 120;
const PATIENCE = 5000;

class Refused extends Error {}
class Changing extends Error {}

let timer;
let turn = 0; // an answer to an older question is dropped
let latest;

// The address is resolved here, since a browser refuses to fetch relative to one that holds a password.
async function ask(path) {
  const token = byId("token").value.replace(/[^!-~]/g, "");
  const response = await fetch(new URL(path, location.origin + location.pathname), {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(PATIENCE),
  });
  if (response.status === 401 || response.status === 403) throw new Refused(await response.text());
  if (response.status === 503) throw new Changing(await response.text());
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

function show({ status, board }) {
  document.querySelector("main").hidden = false;
  document.body.classList.toggle("redacted", board.redacted);
  byId("locked").hidden = !board.redacted;
  showRound(status, board);
  showHistory(status);
  if (board.redacted) return;
  showNorms(board);
  showTraffic(board);
  showClients(status, board);
  showRefusals(board);
}

function showTrouble(error) {
  document.body.classList.toggle("lost", Boolean(error));
  byId("trouble").hidden = !error;
  if (error instanceof Refused) {
    showState("not let in", "alarm");
    fill(byId("trouble"), `The daemon refuses this page: ${error.message}`);
    byId("locked").hidden = false;
  } else if (error instanceof Changing) {
    showState("unavailable", "waiting");
    fill(byId("trouble"), "The daemon is changing its run, or a proxy cannot reach it. Trying again.");
  } else if (error) {
    const since = latest ? ` What you see is from ${latest.at.toLocaleTimeString()}.` : "";
    showState("unreachable", "alarm");
    fill(byId("trouble"), `The daemon does not answer.${since} Trying again.`);
  }
}

async function refresh() {
  const mine = turn;
  const answers = await Promise.all([ask("status"), ask(`board?${clientsQuery()}`)]).catch((error) => error);
  if (mine !== turn) return;
  refreshIn(INTERVAL);
  const failed = answers instanceof Error;
  showTrouble(failed && answers);
  if (failed) return;
  latest = { status: answers[0], board: answers[1], at: new Date() };
  show(latest);
}

function refreshIn(delay) {
  turn++;
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, delay);
}

onClientsQuery(() => refreshIn(TYPING_PAUSE));
byId("token").addEventListener("input", () => refreshIn(TYPING_PAUSE));
document.addEventListener("visibilitychange", () => refreshIn(0));
addEventListener("resize", () => refreshIn(TYPING_PAUSE));
refresh();
