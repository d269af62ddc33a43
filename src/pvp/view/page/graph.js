// The nodes as cards on a grid, which wraps like text so that a long pipeline stays legible.
// Wires run in the gutters between the cards.

import { byId, draw, make } from "./dom.js";
import { absence, duration, picture, shrink } from "./outputs.js";

const NARROWEST = 152;
const GUTTER = 40;
const LANE = 7;
const board = byId("graph");
let cards = new Map();
let look;
let selected;

new ResizeObserver(() => look && arrange()).observe(board.parentElement);

export function showGraph(next, name, changes, select) {
  [look, selected] = [next, name];
  const total = look.nodes.reduce((sum, node) => sum + (node.seconds ?? 0), 0);
  const focused = document.activeElement?.dataset.node;
  cards = new Map(look.nodes.map((node) => [node.name, card(node, total, changes, select)]));
  board.replaceChildren(byId("wires"), ...cards.values());
  cards.get(focused)?.focus({ preventScroll: true });
  arrange();
}

function card(node, total, changes, select) {
  const output = node.outputs.find((each) => each.picture) ?? node.outputs[0];
  const text = output && make("pre", { className: output.text.length < 14 ? "short" : "" }, output.text);
  const share = make("i");
  share.style.width = `${(100 * node.seconds) / total || 0}%`;
  const title = node.cold ? "Its first call, which may include warming up" : node.ran ? "It has just run" : "Not run again";
  const time = make("span", { className: "time", title }, duration(node.seconds), node.cold && "*");
  const element = make("button", { className: `card ${node.state}`, onclick: () => select(node.name) },
    make("div", { className: "head", title: `${node.name}: ${node.func}${node.mapping}` },
      make("b", {}, node.name), make("span", {}, node.func)),
    make("div", { className: "body" },
      output ? (output.picture ? picture(node, output) : text) : absence(node),
      output?.range && make("small", {}, output.range)),
    make("div", { className: "foot" },
      make("span", { title: output?.caption ?? "" }, node.state === "failed" ? "Failed" : output?.caption), time),
    make("div", { className: "share" }, share));
  element.classList.toggle("selected", node.name === selected);
  element.classList.toggle("changed", node.controls.some((control) => changes.has(control.key)));
  element.classList.toggle("mapped", Boolean(node.mapping));
  element.classList.toggle("ran", node.ran);
  element.dataset.node = node.name;
  return element;
}

// A node's stage is the length of the longest path to it. Each stage is a column, until the row is full.
function arrange() {
  const depth = new Map();
  const stages = [];
  for (const { name } of look.nodes) {
    const feeding = look.links.filter((link) => link.to === name && depth.has(link.from));
    depth.set(name, Math.max(-1, ...feeding.map((link) => depth.get(link.from))) + 1);
    (stages[depth.get(name)] ??= []).push(name);
  }
  const most = Math.max(1, Math.floor((board.parentElement.clientWidth - GUTTER) / (NARROWEST + GUTTER)));
  const columns = Math.ceil(stages.length / Math.ceil(stages.length / most));
  board.style.setProperty("--columns", columns);
  let row = 1;
  for (let first = 0; first < stages.length; first += columns) {
    const band = stages.slice(first, first + columns);
    band.forEach((stage, column) =>
      stage.forEach((name, below) => (cards.get(name).style.gridArea = `${row + below} / ${column + 1}`)));
    row += Math.max(...band.map((stage) => stage.length));
  }
  wire();
  board.querySelectorAll("canvas").forEach(shrink);
}

function wire() {
  const box = (name) => {
    const { offsetLeft: left, offsetTop: top, offsetWidth, offsetHeight } = cards.get(name);
    return { left, top, right: left + offsetWidth, middle: top + Math.round(offsetHeight / 2) };
  };
  const gutters = new Map();
  // The nearest lane to a gutter's middle that no other node's wire has on this stretch.
  const lane = (axis, middle, owner, ...ends) => {
    const [low, high] = [Math.min(...ends) - LANE, Math.max(...ends) + LANE];
    const key = `${axis}${Math.round(middle / 10)}`;
    const taken = gutters.get(key) ?? gutters.set(key, []).get(key);
    const isFree = (offset) =>
      taken.every((other) => other.offset !== offset || other.owner === owner || other.high < low || high < other.low);
    const own = taken.filter((other) => other.owner === owner).map((other) => other.offset);
    const offset = [...own, 0, -1, 1, -2, 2].find(isFree) ?? 0;
    taken.push({ offset, owner, low, high });
    return middle + offset * LANE - (axis === "x" ? 3 : 0);
  };
  const arrivals = new Map();
  const pairs = Map.groupBy(look.links, (link) => JSON.stringify([link.from, link.to, link.note]));
  const wires = [...pairs.values()].map((links) => {
    const [link] = links;
    const [from, to] = [box(link.from), box(link.to)];
    const adjacent = Math.abs(to.left - from.right - GUTTER) < 4;
    let points = [[from.right, from.middle], [to.left, to.middle]];
    if (!adjacent || from.top !== to.top || link.note) {
      arrivals.set(link.to, (arrivals.get(link.to) ?? 0) + 1);
      const y = Math.max(to.top + 10, to.middle - 16 * arrivals.get(link.to));
      const above = to.top - GUTTER / 2;
      const out = lane("x", from.right + GUTTER / 2, link.from, from.middle, adjacent ? y : above);
      let turns = [[out, from.middle], [out, y]];
      if (!adjacent) {
        const across = lane("y", above, link.from, from.right + GUTTER / 2, to.left - GUTTER / 2);
        const down = lane("x", to.left - GUTTER / 2, link.from, above, y);
        turns = [[out, from.middle], [out, across], [down, across], [down, y]];
      }
      points = [points[0], ...turns, [to.left, y]];
    }
    const [x, y] = points.at(-1);
    const kind = link.type.match(/image|detections|tensor/)?.[0] ?? "";
    const near = [link.from, link.to].includes(selected) ? "near" : "";
    return draw("g", { class: `${kind} ${near} ${link.note ? "in-time" : ""}` },
      draw("title", {}, links.map((each) => `${each.from} → ${each.to}: ${each.label}`).join("\n")),
      draw("path", { d: rounded([...points.slice(0, -1), [x - 5, y]]), class: "line" }),
      draw("path", { d: `M${x} ${y}l-7 -4.5v9z`, class: "tip" }));
  });
  byId("wires").replaceChildren(...wires);
}

function rounded(points) {
  const towards = ([x, y], [otherX, otherY]) => {
    const length = Math.hypot(otherX - x, otherY - y) || 1;
    const share = Math.min(8, length / 2) / length;
    return [x + (otherX - x) * share, y + (otherY - y) * share];
  };
  const corners = points.slice(1, -1).map((corner, at) =>
    `L${towards(corner, points[at])}Q${corner} ${towards(corner, points[at + 2])}`);
  return `M${points[0]}${corners.join("")}L${points.at(-1)}`;
}
