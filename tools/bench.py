"""gptlab against the raw tools, side by side. Usage: bench.py [ROUNDS [WORD IN A GROUP'S NAME]]

Each side of a group runs in a new process, turn about, and prints its figures as JSON.
"""

import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

import gptlab as gl
from gptlab import workers

Figures = dict[str, float]
MB = 2**20


def model_named(name: str) -> gl.GPT2:
    return gl.GPT2.from_pretrained("distilbert/distilgpt2") if name == "distilgpt2" else gl.GPT2()


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def watch_memory() -> list[float]:
    """A list that keeps the largest resident MB of this process or of any that it starts."""
    peak, me = [0.0], psutil.Process()

    def watch() -> None:
        while True:
            family = [me, *me.children(recursive=True)]
            for _ in range(10):
                for process in family:
                    with suppress(psutil.Error):
                        peak[0] = max(peak[0], process.memory_info().rss / MB)
                time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    return peak


def convert_raw(name: str) -> Figures:
    """The post's script, with the batch axis that it lacks. Only `ct.convert` is timed."""
    import coremltools as ct
    import numpy as np
    import torch

    class JustLogits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model_named(name).reference()

        def forward(self, input_ids: torch.Tensor) -> Any:
            return self.model(input_ids[None]).logits[0]

    def convert(shape: Any) -> float:
        options = {
            "inputs": [ct.TensorType("input_ids", shape, np.int32)],
            "outputs": [ct.TensorType("output_logits")],
            "minimum_deployment_target": ct.target.iOS15,
            "skip_model_load": True,
        }
        return seconds(lambda: ct.convert(traced, convert_to="mlprogram", **options))

    peak = watch_memory()
    traced = torch.jit.trace(JustLogits().eval(), torch.ones(64, dtype=torch.int32))
    ranges = [[ct.RangeDim(1, upper, default=upper)] for upper in (64, 512)]
    listed = ct.EnumeratedShapes([[length] for length in range(10, 61, 10)])
    times = [convert(shape) for shape in ([64], *ranges, listed)]
    four = dict.fromkeys(("four strategies, s", "from the cache, s"), sum(times))
    return four | {
        "one more flexible, s": statistics.median(times[1:]),
        "largest process, MB": peak[0],
    }


def convert_ours(name: str) -> Figures:
    model, peak = model_named(name), watch_memory()
    shapes = [gl.Static(64), gl.Range(1, 64), gl.Range(1, 512), gl.Enumerated(range(10, 61, 10))]
    tiny = gl.GPT2(8, 1, 1, vocab_size=8, n_positions=8)
    gl.compare(tiny, [gl.Static(4), gl.Range(1, 4)], runtime="portable")  # warms the workers
    before, runs = psutil.Process().memory_info().rss, []
    cold = seconds(lambda: runs.extend(gl.compare(model, shapes, runtime="portable").runs))
    if errors := [run.error for run in runs if run.error]:
        sys.exit(errors[0])
    uppers = iter(range(100, 200))
    return {
        "four strategies, s": cold,
        "kernel growth, MB": (psutil.Process().memory_info().rss - before) / MB,
        "from the cache, s": seconds(lambda: [gl.convert(model, shape) for shape in shapes], 5),
        "one more flexible, s": seconds(lambda: gl.convert(model, gl.Range(1, next(uppers))), 5),
        "largest process, MB": peak[0],
    }


def predict(name: str) -> list[Figures]:
    """Both sides in one process, call and call about, as this machine's speed drifts."""
    import torch

    model, prompt = model_named(name), torch.arange(8)[None]
    reference, flexible = (
        model.reference(),
        gl.load(gl.convert(model, gl.Range(1, 512)), "portable"),
    )
    cached = gl.load(gl.convert(model, gl.Static(128), kv_cache=True), "portable")
    greedy = {"max_new_tokens": 32, "min_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    rivals = {
        f"{length} tokens, s": (
            partial(reference, torch.arange(length)[None], use_cache=False),
            partial(flexible.predict, {"input_ids": list(range(length))}),
        )
        for length in (64, 512)
    }
    rivals["32 new tokens, s"] = (
        partial(reference.generate, prompt, **greedy),
        partial(cached.generate, prompt[0].tolist(), 32),
    )
    with torch.no_grad():
        times = {key: [list(map(seconds, pair)) for _ in range(5)] for key, pair in rivals.items()}
    return [{key: statistics.median(t[i] for t in times[key]) for key in times} for i in (0, 1)]


def memory_raw(name: str) -> Figures:
    """transformers under gptlab's own probe, with its checkpoint counted if it stays mapped."""
    import torch
    from huggingface_hub import try_to_load_from_cache

    from gptlab.files import absolute
    from gptlab.probe import sampler

    model = model_named(name)

    class Eager:
        def __init__(self) -> None:
            self.reference = model.reference().requires_grad_(False)

        def predict(self, function: str, ids: Any) -> None:
            self.reference(ids, use_cache=False)

    weights = [absolute(try_to_load_from_cache(str(model), "model.safetensors"))]
    profile = sampler.probing(workers.Profile(("transformers.models.gpt2.modeling_gpt2",)))
    figures = {}
    for length in (64, 512):
        curve, error = sampler.Sampler(weights, None).follow(
            profile, Eager, "", torch.arange(length)[None]
        )
        if error:
            sys.exit(error)
        taken = max(phase.peak + (phase.mapped or 0) for phase in curve)
        figures[f"{length} tokens, footprint and mapped MB"] = taken / MB
    return figures


def memory_ours(name: str) -> Figures:
    package = gl.convert(model_named(name), gl.Range(1, 512))
    runs = [gl.measure(package, "portable", length).runs[0] for length in (64, 512)]
    return {
        f"{r.length} tokens, footprint and mapped MB": (r.peak + (r.mapped or 0)) / MB for r in runs
    }


def import_time(module: str) -> Figures:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return {"import, s": float(subprocess.check_output([sys.executable, "-c", code]))}


GROUPS = {
    "convert the post's model": ((convert_raw, "post"), (convert_ours, "post")),
    "convert distilgpt2": ((convert_raw, "distilgpt2"), (convert_ours, "distilgpt2")),
    "run the post's model": ((predict, "post"),),
    "run distilgpt2": ((predict, "distilgpt2"),),
    "memory of distilgpt2": ((memory_raw, "distilgpt2"), (memory_ours, "distilgpt2")),
    "start": ((import_time, "coremltools"), (import_time, "gptlab")),
}


def side(function: Callable[[str], Any], argument: str, cache: str) -> list[Figures]:
    environment = os.environ | {"GPTLAB_CACHE": cache, "OMP_NUM_THREADS": str(workers.THREADS)}
    command = [sys.executable, __file__, function.__name__, argument]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    figures = json.loads(done.stdout.splitlines()[-1])
    return figures if isinstance(figures, list) else [figures]


def main(rounds: str = "3", only: str = "") -> None:
    print("| Work | Raw tools | gptlab | Ratio (lowest to highest) |\n|---|---|---|---|")
    for title, sides in ((title, sides) for title, sides in GROUPS.items() if only in title):
        with tempfile.TemporaryDirectory() as scratch:
            caches = [f"{scratch}/{n * ('convert' in title)}" for n in range(int(rounds))]
            pairs = [[one for each in sides for one in side(*each, cache)] for cache in caches]
        for key in pairs[0][1]:
            ours = statistics.median(pair[1][key] for pair in pairs)
            row = f"| {title}: {key} | | {ours:.4g} | |"
            if key in pairs[0][0]:
                raw, ratios = (
                    statistics.median(a[key] for a, _ in pairs),
                    [a[key] / b[key] for a, b in pairs],
                )
                spread = (
                    f"{statistics.median(ratios):,.2f} ({min(ratios):,.2f} to {max(ratios):,.2f})"
                )
                row = f"| {title}: {key} | {raw:.4g} | {ours:.4g} | {spread} |"
            print(row, flush=True)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in globals():
        logging.disable()
        warnings.simplefilter("ignore")
        print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
    else:
        main(*sys.argv[1:])
