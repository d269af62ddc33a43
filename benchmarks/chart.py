"""Draws a race's results: python benchmarks/chart.py race.json docs/images/race.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

NAMES = {"pvp": "pvp", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn", "mnn": "MNN"}
COLOURS = ["#d1495b", "#30638e", "#00798c", "#8d99ae", "#c9ced6"]

entries = [entry for entry in json.loads(Path(sys.argv[1]).read_text()) if entry["threads"] == 1]
networks = list(dict.fromkeys(entry["network"] for entry in entries))
times = {(entry["network"], entry["engine"]): entry["milliseconds"] for entry in entries}
rival = {name: min(times[name, engine] for engine in NAMES if engine != "pvp") for name in networks}

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pvp", "font.size": 9})
figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
for i, (engine, colour) in enumerate(zip(NAMES, COLOURS)):
    speeds = [rival[name] / times[name, engine] for name in networks]
    places = [n + (i - 2) * 0.16 for n in range(len(networks))]
    bars = axes.bar(places, speeds, 0.15, color=colour, label=NAMES[engine])
    if engine == "pvp":
        axes.bar_label(bars, fmt="%.2f×")
axes.set_xticks(range(len(networks)), networks)
axes.set_ylabel("speed ÷ fastest rival's")
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside upper center", ncols=len(NAMES), frameon=False)
figure.savefig(sys.argv[2], metadata={"Date": None})
