// What a node gave: pictures, text, an error, or the reason why there is nothing.

import { make } from "./dom.js";
import { zoom } from "./zoom.js";

const LONGEST = 720;
let images = new Map();

// Fetches a look's new pictures, so that they can all replace the old ones at one moment.
export async function preload(nodes) {
  const before = images;
  const wanted = new Map();
  for (const { picture } of nodes.flatMap((node) => node.outputs)) {
    if (picture) wanted.set(picture, before.get(picture) ?? make("img", { src: `pictures/${picture}/${LONGEST}.png` }));
  }
  await Promise.allSettled([...wanted.values()].map((image) => image.decode()));
  images = wanted;
}

export function picture(node, output) {
  const canvas = make("canvas", { source: images.get(output.picture) });
  paint(canvas, 1);
  canvas.classList.toggle("coarse", Math.max(output.width, output.height) < 260);
  canvas.dataset.picture = output.picture;
  canvas.onclick = () => canvas.closest("aside, .selected") && zoom(node.name, output);
  return canvas;
}

// Browsers scale a canvas coarsely, and thin lines would break up.
export function shrink(canvas) {
  const { naturalWidth, naturalHeight } = canvas.source;
  const scale = devicePixelRatio * Math.min(canvas.clientWidth / naturalWidth, canvas.clientHeight / naturalHeight);
  paint(canvas, Math.min(1, scale));
}

function paint(canvas, scale) {
  const image = canvas.source;
  Object.assign(canvas, { width: Math.ceil(image.naturalWidth * scale), height: Math.ceil(image.naturalHeight * scale) });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  if (image.naturalWidth) context.drawImage(image, 0, 0, canvas.width, canvas.height);
}

export function duration(seconds) {
  if (seconds === null) return "";
  if (seconds >= 1) return `${seconds.toFixed(2)} s`;
  return `${(seconds * 1000).toFixed(seconds < 0.001 ? 2 : seconds < 0.1 ? 1 : 0)} ms`;
}

export function absence(node) {
  const reasons = {
    sink: "Sinks do not run here.",
    blocked: `Not run, since ${node.error?.node} failed.`,
    skipped: "Skipped for this item.",
    done: "It has no outputs.",
  };
  return node.state === "failed"
    ? make("p", { className: "error" }, node.error.message)
    : make("p", { className: "absent" }, reasons[node.state]);
}

export function details(node) {
  if (!node.outputs.length) {
    return [absence(node), node.state === "failed" && node.error.frames && make("pre", {}, node.error.frames)];
  }
  return node.outputs.map((output) =>
    make("figure", {},
      output.picture && picture(node, output),
      make("figcaption", {}, make("b", {}, output.port), [output.caption, output.range].filter(Boolean).join(" · ")),
      output.text && make("pre", {}, output.text)));
}
