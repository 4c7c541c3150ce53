"""Every op's actual result, for one input, on the portable runtime."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch

from gptlab import workers
from gptlab.files import AnyPath
from gptlab.formats import LoadOptions, open_package
from gptlab.predict.session import Session, example_call

Inputs = Mapping[str, Any] | Sequence[int]  # as for `predict`, or a language model's prompt

COLUMNS = "op name shape dtype bytes min max nonfinite ms overflow layer".split()
WEIGHT_NAME = re.compile(r"(.+?)_(weight|bias)")
FP16_MAX = 65504


@dataclass
class Summary:
    """The range of one tensor's values."""

    low: float = math.nan  # of its finite values
    high: float = math.nan
    nonfinite: int = 0
    faults: set[str] = field(default_factory=set)  # the ways in which it leaves fp16's range


class Trace(pd.DataFrame):
    @property
    def first_overflow(self) -> str | None:
        """The first op to leave fp16's range, or give NaN, when its operands had not."""
        return next(iter(self["name"][self["overflow"]]), None)

    def _repr_html_(self) -> str:
        from gptlab.ui.plots.plans import trace_html

        return trace_html(self)


@workers.progress("Tracing")
@torch.inference_mode()
def trace(package: AnyPath, inputs: Inputs | None = None, *, function: str | None = None) -> Trace:
    """A row for each op, in order. Without `inputs`, it uses random ones of the default shape."""
    loader = open_package(package).loader(LoadOptions("portable", function))
    layout = loader.layout
    model: Any = loader.load()
    if inputs is None:
        name, arrays = example_call(layout, getattr(layout.shape, "default", layout.length()))
    elif isinstance(inputs, Mapping):
        name, arrays = layout.check(inputs)
    else:
        name, arrays = Session(model, layout).prepare_last_call(layout.ids(inputs))
    values: dict[str, Any] = {}
    summaries: dict[str, Summary] = {}
    rows = []
    layer = None
    start = time.perf_counter()
    for op in model.steps(name, arrays, values):
        ms = 1000 * (time.perf_counter() - start)
        results = op.writes or op.inputs["data"]  # a state's write has no result of its own
        summaries |= {key: _summary(values[key]) for key in results}
        made = [summaries[key] for key in results]
        new_faults = {fault for summary in made for fault in summary.faults}
        if new_faults:
            for key in op.reads:
                new_faults -= (summaries.get(key) or _summary(values[key])).faults
        if named := next(filter(None, map(WEIGHT_NAME.match, op.reads)), None):
            layer = named[1]  # and it stands for the ops that follow, up to the next weight
        first = values[results[0]]
        row = {
            "op": op.type,
            "name": op.name,
            "shape": tuple(first.shape),
            "dtype": str(first.dtype).removeprefix("torch."),
            "bytes": sum(values[key].nbytes for key in results),
            "min": min(summary.low for summary in made),
            "max": max(summary.high for summary in made),
            "nonfinite": sum(summary.nonfinite for summary in made),
            "ms": ms,
            "overflow": bool(new_faults),
            "layer": layer,
        }
        rows.append(row)
        start = time.perf_counter()
    return Trace(rows, columns=COLUMNS)


def _summary(value: Any) -> Summary:
    summary = Summary()
    if not isinstance(value, torch.Tensor):
        return summary
    value = value if value.is_floating_point() else value.long()
    is_finite = value.isfinite()
    finite = value if is_finite.all() else value[is_finite]
    if finite.numel():
        summary.low, summary.high = map(float, finite.aminmax())
    summary.nonfinite = value.numel() - finite.numel()
    if summary.nonfinite and value.isnan().any():
        summary.faults.add("nan")
    if summary.nonfinite and value.isinf().any():
        summary.faults.update(["infinite", "large"])
    if value.is_floating_point() and max(-summary.low, summary.high) > FP16_MAX:
        summary.faults.add("large")
    return summary
