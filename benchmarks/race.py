"""Times pvp beside other engines, at one precision, from NumPy input to NumPy output.

Each engine has a process of its own. They take turns over several rounds, and a time is the median of all
runs. Every output is checked against ONNX Runtime without its optimisations. The exit status is 1 if pvp
fails, is wrong, or gives other bits at another thread count.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from engines import ENGINES, STARTERS, load_onnxruntime
from networks import NETWORKS, TUNED_ON, model_path
from quantized import int8_path

# As a share of an output's largest value. pvp is held to its promise; a rival has only to be recognisable.
# In int8 the reference runs the same file, but a value that rounds the other way is a whole step out.
PVP_TOLERANCE = {"fp32": 1e-4, "bf16": 2e-2, "int8": 5e-2}
RIVAL_TOLERANCE = {"fp32": 1e-3, "bf16": 1e-1, "int8": 2e-1}


@dataclass
class Entry:
    """One engine's showing on one network at one thread count."""

    network: str
    threads: int
    engine: str
    precision: str = "fp32"
    milliseconds: float | None = None
    load_seconds: float | None = None
    error: float | None = None
    digest: str | None = None
    fault: str | None = None
    times: list[float] = field(default_factory=list, repr=False)


class Lane:
    """What runs in an engine's process."""

    run = None

    @classmethod
    def load(cls, engine, *task):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Some engines chatter, and stdout is for the table.
        start = time.perf_counter()
        cls.run = ENGINES[engine](*task)
        cls.run()
        return time.perf_counter() - start

    @classmethod
    def take_turn(cls, seconds):
        cls.run()  # The others have had the caches since the last turn.
        times, end = [], time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            results = cls.run()
            times.append(time.perf_counter() - start)
        wait_until_idle()
        return times, results


def wait_until_idle():
    """Thread pools spin for a while after a run, which must not cost the next engine a core."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def make_task(model: Path, batch: int, size: list[int]):
    """The inputs and the outputs' names. A case.npz beside the model gives inputs as `in:NAME`."""
    import onnx

    graph = onnx.load(model, load_external_data=False).graph
    outputs = [output.name for output in graph.output]
    if (case := model.with_name("case.npz")).exists():
        arrays = {key[3:]: array for key, array in np.load(case).items() if key.startswith("in:")}
        return {name: np.concatenate([array] * batch) for name, array in arrays.items()}, outputs
    constants = {constant.name for constant in graph.initializer}
    random, inputs = np.random.default_rng(1), {}
    for declared in graph.input:
        if declared.name not in constants:
            sizes = [axis.dim_value for axis in declared.type.tensor_type.shape.dim]
            shape = [fixed if fixed > 0 else free for fixed, free in zip(sizes, [batch, 3, *size, 1])]
            inputs[declared.name] = random.standard_normal(shape, np.float32)
    return inputs, outputs


def relative_error(results, expected) -> float:
    if [result.shape for result in results] != [array.shape for array in expected]:
        return float("inf")
    errors = [
        np.abs(result - array).max(initial=0) / (np.abs(array).max(initial=0) + 1e-2)
        for result, array in zip(results, expected)
    ]
    return float(np.max(errors))


def heat(entries: list[Entry], task, expected, rounds: int, seconds: float) -> None:
    """Fill in the entries, which share a network and a thread count."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        lanes = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in entries]
        for turn in range(rounds + 1):
            for entry, lane in zip(entries, lanes):
                if entry.fault:
                    continue
                try:
                    if turn == 0:
                        loading = lane.submit(Lane.load, entry.engine, *task, entry.threads, entry.precision)
                        entry.load_seconds = loading.result()
                    else:
                        record(entry, *lane.submit(Lane.take_turn, seconds).result(), expected)
                except Exception as error:
                    entry.fault = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def record(entry: Entry, times, results, expected) -> None:
    entry.times += times
    entry.milliseconds = 1000 * statistics.median(entry.times)
    entry.error = relative_error(results, expected)
    entry.digest = hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()
    if not entry.error <= (PVP_TOLERANCE if entry.engine == "pvp" else RIVAL_TOLERANCE)[entry.precision]:
        entry.fault = f"its output is off by {entry.error:.1e} of the largest value"


def check_bits(entries: list[Entry]) -> None:
    first = {}
    for entry in entries:
        if entry.engine == "pvp" and not entry.fault:
            other = first.setdefault(entry.network, entry)
            if entry.digest != other.digest:
                entry.fault = f"its bits differ from those with threads={other.threads}"


def table(entries: list[Entry]) -> str:
    """Markdown for one thread count. An entry with a fault has no time and is nobody's rival."""
    engines = list(dict.fromkeys(entry.engine for entry in entries))
    rows = [["network", *engines, "pvp's speed ÷ fastest rival's"], ["---", *["---:"] * (len(engines) + 1)]]
    ratios = []
    for network in dict.fromkeys(entry.network for entry in entries):
        times = {e.engine: e.milliseconds for e in entries if e.network == network and not e.fault}
        cells = [f"{times[engine]:.2f}" if engine in times else "–" for engine in engines]
        ours = times.pop("pvp", None)
        if ours and times:
            ratios.append(min(times.values()) / ours)
        rows.append([network, *cells, f"{ratios[-1]:.2f}×" if ours and times else "–"])
    if len(ratios) > 1:
        mean = statistics.geometric_mean(ratios)
        rows.append([f"geometric mean of {len(ratios)}", *[""] * len(engines), f"**{mean:.2f}×**"])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    notes = [f"- {entry.engine} on {entry.network}: {entry.fault}" for entry in entries if entry.fault]
    return "\n".join([*lines, "", *notes])


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("networks", nargs="*", default=TUNED_ON, help=f".onnx files, or of: {', '.join(NETWORKS)}")
    add("--engines", nargs="+", choices=ENGINES, help="by default, all that have the precision")
    add("--precision", default="fp32", choices=STARTERS)
    add("--threads", nargs="+", type=int, default=[1, 2])
    add("--batch", type=int, default=1)
    add(
        "--size",
        nargs=2,
        type=int,
        default=[224, 224],
        metavar=("H", "W"),
        help="where a file leaves it free",
    )
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=0.2, help="the length of one turn")
    add("--json", type=Path, help="also save every entry here")
    arguments = parser.parse_args()
    able = STARTERS[arguments.precision]
    arguments.engines = arguments.engines or able
    if not set(arguments.engines) <= set(able):
        parser.error(f"only {', '.join(able)} race in {arguments.precision}")
    for name in arguments.networks:
        if name not in NETWORKS and not Path(name).is_file():
            parser.error(f"{name} is neither a file nor one of {', '.join(NETWORKS)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    entries = []
    for name in arguments.networks:
        print(f"Racing on {name}", file=sys.stderr)
        model = model_path(name) if name in NETWORKS else Path(name)
        inputs, outputs = make_task(model, arguments.batch, arguments.size)
        task = (int8_path(model, inputs) if arguments.precision == "int8" else model, inputs, outputs)
        expected = load_onnxruntime(*task, 1, optimise=False)()
        label = "/".join(Path(name).parts[-2:])
        for threads in arguments.threads:
            starters = [Entry(label, threads, engine, arguments.precision) for engine in arguments.engines]
            heat(starters, task, expected, arguments.rounds, arguments.seconds)
            entries += starters
    check_bits(entries)
    for threads in arguments.threads:
        print(f"Milliseconds in {arguments.precision}, batch {arguments.batch}, threads {threads}:\n")
        print(table([entry for entry in entries if entry.threads == threads]))
    ours = [entry for entry in entries if entry.engine == "pvp"]
    failed = any(entry.fault for entry in ours)
    if ours and not failed:
        bits = ", and its bits are the same at each thread count" if len(arguments.threads) > 1 else ""
        print(f"pvp's largest error is {max(entry.error for entry in ours):.1e} of the largest value{bits}.")
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(entry) for entry in entries], indent=1))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
