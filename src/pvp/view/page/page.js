// Holds what the user has chosen, asks the server what that gives, and shows the answer.

import { showControls } from "./controls.js";
import { byId, fill, latest } from "./dom.js";
import { showGraph } from "./graph.js";
import { details, duration, preload } from "./outputs.js";

const POLL_MILLISECONDS = 400;
const changes = new Map();
const chosen = { stream: null, index: 0 };
let look;
let selected;
let version = 0;

const refresh = latest(async () => {
  const asked = { ...chosen };
  document.body.classList.add("busy");
  try {
    const body = JSON.stringify({ ...asked, changes: Object.fromEntries(changes) });
    const answer = await fetch("look", { method: "POST", body });
    if (!answer.ok) return complain(await answer.text());
    const next = await answer.json();
    if (look && next.version !== look.version && forgetOutdated(next)) refresh();
    await preload(next.nodes);
    look = next;
    if (asked.stream === chosen.stream && asked.index === chosen.index) {
      Object.assign(chosen, { stream: look.item.stream, index: look.item.index });
    }
    complain(look.problems);
    show();
  } finally {
    document.body.classList.remove("busy");
  }
});

// A value that was edited in the config wins over the one tried here.
function forgetOutdated(next) {
  const written = ({ nodes }, key) => nodes.flatMap((node) => node.controls).find((each) => each.key === key)?.text;
  const outdated = [...changes.keys()].filter((key) => written(next, key) !== written(look, key));
  outdated.forEach((key) => changes.delete(key));
  return outdated.length > 0;
}

function complain(text) {
  Object.assign(byId("problems"), { textContent: text, hidden: !text });
}

function show() {
  const node =
    look.nodes.find((each) => each.name === selected) ??
    look.nodes.find((each) => each.state === "failed") ??
    look.nodes.findLast((each) => each.state === "done") ??
    look.nodes[0];
  selected = node.name;
  showItem(look.item);
  showGraph(look, selected, changes, (name) => {
    if (name === selected) return;
    selected = name;
    show();
  });
  byId("name").textContent = node.name;
  byId("func").textContent = node.func + node.mapping;
  byId("doc").textContent = node.doc;
  byId("took").textContent = duration(node.seconds) + (node.cold ? ", first call" : "");
  byId("outputs").replaceChildren(...details(node).filter(Boolean));
  showControls(node, changes, look.refused, (key, text) => {
    text === undefined ? changes.delete(key) : changes.set(key, text);
    byId("reset").disabled = !changes.size;
    refresh();
  });
  byId("flags").textContent = look.flags;
  byId("copy").disabled = !look.flags;
  byId("reset").disabled = !changes.size;
}

function showItem(item) {
  document.title = `${look.config} · pvp`;
  byId("config").textContent = look.config;
  const streams = byId("stream");
  if (JSON.stringify([...streams.options].map((option) => option.value)) !== JSON.stringify(look.streams)) {
    streams.replaceChildren(...look.streams.map((name) => new Option(name, name)));
  }
  Object.assign(streams, { value: chosen.stream, hidden: look.streams.length < 2 });
  byId("stepper").hidden = item.first === item.last;
  fill(Object.assign(byId("position"), { min: item.first, max: item.last, value: chosen.index }));
  byId("back").disabled = item.index === item.first;
  byId("forward").disabled = item.index === item.last;
  const isFrame = item.time !== null;
  byId("count").textContent = isFrame
    ? `frame ${item.index} · ${item.live ? "live" : `${item.time.toFixed(2)} s`}`
    : `${item.index + 1} of ${item.last + 1}`;
  byId("item").textContent = byId("item").title = item.path ?? "";
  const late = item.remembersFrom > 0 && item.remembersFrom < item.index;
  const start = isFrame ? `frame ${item.remembersFrom}` : `item ${item.remembersFrom + 1}`;
  byId("note").textContent = late ? `Nodes that remember started at ${start}.` : "";
}

function go(index) {
  chosen.index = Math.max(look.item.first, Math.min(index, look.item.last));
  refresh();
}

async function watch() {
  try {
    const now = await (await fetch("version")).json();
    if (now !== version) refresh();
    version = now;
  } catch {
    complain("pvp view has stopped. Start it again, and open the new address.");
    version = null;
  }
  setTimeout(watch, POLL_MILLISECONDS);
}

byId("back").onclick = () => go(chosen.index - 1);
byId("forward").onclick = () => go(chosen.index + 1);
byId("position").oninput = ({ target }) => {
  fill(target);
  go(Number(target.value));
};
byId("stream").onchange = ({ target }) => {
  Object.assign(chosen, { stream: target.value, index: 0 });
  refresh();
};
byId("reset").onclick = () => {
  changes.clear();
  refresh();
};
byId("copy").onclick = async ({ target }) => {
  await navigator.clipboard.writeText(look.flags);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy flags"), 1200);
};
document.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && look && !event.altKey && !event.target.closest("input, select, dialog")) {
    go(chosen.index + step * (event.shiftKey ? 10 : 1));
  }
};

refresh();
watch();
