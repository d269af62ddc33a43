// A control for each parameter. Every value is text, as it would be typed after --set.

import { byId, fill, make } from "./dom.js";

let built;
let rows = [];

export function showControls(node, changes, refused, change) {
  const description = JSON.stringify(node.controls);
  if (description !== built) {  // Otherwise a slider would be replaced while it is dragged.
    built = description;
    const fixed = node.controls.filter((control) => control.kind === "fixed" && control.text);
    rows = node.controls.filter((control) => control.kind !== "fixed").map((control) => row(node, control, change));
    byId("controls").replaceChildren(...[
      rows.length && make("h3", {}, "Parameters"),
      ...rows.map((each) => each.element),
      fixed.length && make("h3", {}, "Set in the config"),
      ...fixed.map((control) =>
        make("div", { className: "control fixed" }, make("label", {}, label(node, control)), make("span", {}, control.text))),
    ].filter(Boolean));
  }
  for (const each of rows) each.update(changes, refused);
}

const label = (node, control) => control.key.slice(node.name.length + 1);

function row(node, control, change) {
  const set = (text) => change(control.key, text === control.text ? undefined : text);
  const { inputs, show } = ({ switch: toggle, choice: menu }[control.kind] ?? numbers)(control, set);
  inputs.at(-1).id = `set:${control.key}`;
  const undo = make("button", { className: "undo", title: `Back to ${control.text}`, onclick: () => set(control.text) }, "↺");
  const refusal = make("p", { className: "refusal" });
  const name = make("label", { htmlFor: inputs.at(-1).id, title: control.key }, label(node, control));
  const element = make("div", { className: "control" }, name, ...inputs, undo, refusal);
  element.dataset.key = control.key;
  const update = (changes, refused) => {
    element.classList.toggle("changed", changes.has(control.key));
    refusal.textContent = refused[control.key] ?? "";
    show(changes.get(control.key) ?? control.text);
  };
  return { element, update };
}

function toggle(_, set) {
  const box = make("input", { type: "checkbox", onchange: () => set(String(box.checked)) });
  return { inputs: [box], show: (text) => (box.checked = text === "true") };
}

function menu(control, set) {
  const options = control.choices.map((value) => make("option", { value }, value === "null" ? "not set" : value));
  const select = make("select", { onchange: () => set(select.value) }, ...options);
  return { inputs: [select], show: (text) => (select.value = text) };
}

function numbers(control, set) {
  const box = make("input", { type: "text", placeholder: "not set", spellcheck: false, autocomplete: "off" });
  box.onchange = () => set(box.value.trim() || "null");
  const slider = make("input", { type: "range", ariaLabel: control.key, hidden: true });
  slider.oninput = () => {
    fill(slider);
    slider.classList.remove("unset");
    set((box.value = slider.value));
  };
  const show = (text) => {
    if (document.activeElement === slider) return;
    if (document.activeElement !== box) box.value = text === "null" ? "" : text;
    const unset = text === "null" && (control.le ?? control.lt) !== undefined;
    const value = unset ? (control.ge ?? control.gt ?? 0) : Number(text);
    slider.classList.toggle("unset", unset);
    const fits = !slider.hidden && slider.min <= value && value <= slider.max;
    slider.hidden = control.kind === "numbers" || !Number.isFinite(value);
    if (!fits && !slider.hidden) Object.assign(slider, range(control, value));
    slider.value = value;
    fill(slider);
  };
  return { inputs: [slider, box], show };
}

// The type's own limits, or else a round range about the value. Typing a value beyond it widens it.
function range(control, value) {
  const whole = control.kind !== "float";
  const wanted = Math.max(2.5 * Math.abs(value), whole ? 20 : 0) || 1;
  const decade = 10 ** Math.floor(Math.log10(wanted));
  const reach = !whole && 0.1 <= Math.abs(value) && Math.abs(value) <= 1 ? 1 : Math.ceil(wanted / decade) * decade;
  const max = Math.min(control.le ?? control.lt ?? reach, Math.max(20 * reach, 255));
  const min = Math.max(control.ge ?? control.gt ?? (value < 0 ? -reach : +(control.kind === "size")), -20 * reach);
  const step = whole ? 1 : Math.min(1, Number(`1e${Math.floor(Math.log10(max - min || 1)) - 2}`));
  return { step, min: min + (min === control.gt) * step, max: max - (max === control.lt) * step };
}
