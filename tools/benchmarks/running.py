"""The portable runtime, against transformers in eager fp32."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gptlab as gl
from benchmarks.common import MB, Figures, model_named, side_by_side
from gptlab import workers


def _afresh(loaded: Any, call: Callable[..., object], *arguments: Any) -> None:
    loaded.reset()  # or it would remember the prompt
    call(*arguments)


def predict(name: str) -> list[Figures]:
    import torch

    model, prompt = model_named(name), torch.arange(8)[None]
    reference = model.reference()
    flexible = gl.load(gl.convert(model, gl.Range(1, 512)), "portable")
    cached = gl.load(gl.convert(model, gl.Static(128), kv_cache=True, prefill=8), "portable")
    greedy = {"max_new_tokens": 32, "min_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    rivals: dict[str, Any] = {
        f"{length} tokens, s": (
            partial(reference, torch.arange(length)[None], use_cache=False),
            partial(flexible.predict, {"input_ids": list(range(length))}),
        )
        for length in (64, 512)
    }
    rivals["32 new tokens, s"] = (
        partial(reference.generate, prompt, **greedy),
        partial(_afresh, cached, cached.generate, prompt[0].tolist(), 32),
    )
    with torch.no_grad():
        return side_by_side(rivals, repeats=5)


def prefill(name: str) -> list[Figures]:
    """Both sides are gptlab's: without prefill, and with it."""
    model, calls = model_named(name), []
    for chunk in (None, 32):
        package = gl.convert(model, gl.Static(512), kv_cache=True, prefill=chunk, logits="last")
        loaded = gl.load(package, "portable")
        calls.append(partial(_afresh, loaded, loaded.logits, list(range(256))))
    return side_by_side({"s": tuple(calls)}, repeats=1)


def memory_raw(name: str) -> Figures:
    """transformers under gptlab's own probe, with its checkpoint counted if it stays mapped."""
    import torch

    from gptlab.measurement import probe

    model = model_named(name)

    class Eager:
        def __init__(self) -> None:
            self.reference = model.reference().requires_grad_(False)

        def predict(self, function: str, ids: Any) -> None:
            self.reference(ids, use_cache=False)

    profile = probe.probing(workers.Profile(("transformers.models.gpt2.modeling_gpt2",)))
    figures = {}
    for length in (64, 512):
        sampler = probe.Sampler(model.checkpoint.weight_files(), None)
        curve, error = sampler.follow(profile, Eager, "", torch.arange(length)[None])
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
