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
  const image = images.get(output.picture);
  const canvas = make("canvas", { width: image.naturalWidth, height: image.naturalHeight });
  if (image.naturalWidth) canvas.getContext("2d").drawImage(image, 0, 0);
  canvas.classList.toggle("coarse", Math.max(output.width, output.height) < 260);
  canvas.dataset.picture = output.picture;
  canvas.onclick = () => canvas.closest("aside, .selected") && zoom(node.name, output);
  return canvas;
}

export function absence(node) {
  const reasons = {
    sink: "A sink. Nothing is written here.",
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
      make("figcaption", {}, make("b", {}, output.port), output.caption),
      output.text && make("pre", {}, output.text)));
}
