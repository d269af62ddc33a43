// One picture at full size, with the numbers under the pointer.

import { byId, latest } from "./dom.js";

const [dialog, stage, image] = ["zoom", "stage", "full"].map(byId);
let shown;
let view;
let pointer;

export function zoom(name, output) {
  shown = output;
  image.removeAttribute("src");
  Object.assign(image, { src: `pictures/${output.picture}/${Math.max(output.width, output.height)}.png` });
  byId("subject").textContent = `${name}.${output.port}`;
  byId("pixel").textContent = "Point for values. Scroll to zoom, drag to move.";
  dialog.showModal();
  fit();
}

function place(scale, x = (stage.clientWidth - shown.width * scale) / 2, y = (stage.clientHeight - shown.height * scale) / 2) {
  view = { scale, x, y };
  Object.assign(image.style, {
    width: `${shown.width}px`,
    transform: `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`,
    imageRendering: scale >= 2 ? "pixelated" : "auto",
  });
  byId("scale").textContent = `${Math.round(100 * scale)}%`;
}

const fit = () => place(Math.min((stage.clientWidth - 48) / shown.width, (stage.clientHeight - 48) / shown.height));

const probe = latest(async () => {
  const [x, y] = pointer.map(Math.floor);
  const answer = x >= 0 && y >= 0 && (await fetch(`pictures/${shown.picture}/${x}/${y}`));
  byId("pixel").textContent = answer.ok ? await answer.text() : "";
});

stage.onpointermove = (event) => {
  if (event.buttons) place(view.scale, view.x + event.movementX, view.y + event.movementY);
  pointer = [(event.clientX - Math.round(view.x)) / view.scale, (event.clientY - Math.round(view.y)) / view.scale];
  probe();
};
stage.onwheel = (event) => {
  event.preventDefault();
  const factor = Math.min(256, Math.max(0.01, view.scale * Math.exp(-event.deltaY / 400))) / view.scale;
  const { clientX: x, clientY: y } = event;
  place(view.scale * factor, x - (x - view.x) * factor, y - (y - view.y) * factor);
};
byId("actual").onclick = () => place(1);
byId("fit").onclick = fit;
byId("close").onclick = () => dialog.close();
