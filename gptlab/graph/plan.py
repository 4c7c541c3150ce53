"""`Plan`: what a package needs, from the tensors that are alive at each op."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from gptlab.files import megabytes
from gptlab.graph.program import Function, Var, count_bytes
from gptlab.spec import Planned

Shapes = dict[str, tuple[int, ...]]

VIEWS = ("reshape", "expand_dims", "squeeze", "identity", "slice_by_index", "slice_by_size")
if TYPE_CHECKING:
    import pandas as pd


class Step(NamedTuple):
    """An op and its result. In `peak_tensors`, it is one tensor."""

    op: str
    name: str
    shape: tuple[int, ...]
    bytes: int
    live_bytes: int


def liveness(function: Function, shapes: Shapes) -> tuple[list[Step], list[Step]]:
    """Each op's step, and the tensors at the peak. A view shares the buffer that it looks at."""
    buffers: dict[str, Step | None] = {}  # by the name of each live tensor
    state_reads = {op.name for op in function.ops_of("read_state")}
    steps = []
    worst = -1
    peak = []

    def allocate(op: str, var: Var) -> Step:
        size = count_bytes(var.dtype, shapes[var.name])
        return Step(op, var.name, shapes[var.name], size, size)

    for var in function.arguments.values():
        buffers[var.name] = allocate("input", var)
    for op, expiring in zip(function.ops, function.expiring, strict=True):
        made = [allocate(op.type, var) for var in op.outputs]
        for result in made:
            source = op.inputs.get("x", [""])[0] if op.type in VIEWS else ""
            is_rows_of_state = source in state_reads and shapes[source][1:] == result.shape[1:]
            if op.name in state_reads or op.name in function.updates_in_place or is_rows_of_state:
                buffers[result.name] = None  # the state is counted apart, and once
            elif source and math.prod(shapes[source]) == math.prod(result.shape):
                buffers[result.name] = buffers.get(source)
            else:
                buffers[result.name] = result
        alive = {buffer.name: buffer for buffer in buffers.values() if buffer}
        live = sum(buffer.bytes for buffer in alive.values())
        shape = made[0].shape if made else ()
        steps.append(Step(op.type, op.name, shape, sum(result.bytes for result in made), live))
        if live > worst:
            worst = live
            peak = sorted(alive.values(), key=lambda buffer: -buffer.bytes)
        for name in expiring:
            del buffers[name]
    return steps, peak


@dataclass(frozen=True, repr=False)
class Plan(Planned):
    length: int
    function: str
    weights: dict[str, int]  # bytes as stored, in order of first use; a shared weight counts once
    steps: list[Step]
    peak_tensors: list[Step]  # the tensors that are alive at the worst op, the largest first
    left_out: tuple[str, ...] = ()  # what takes memory and could not be planned
    package: Any = field(default=None, compare=False)  # to plan other lengths of

    def __repr__(self) -> str:
        weights = f"{megabytes(self.weight_bytes)} of weights"
        if self.expanded_weight_bytes > self.weight_bytes:
            weights += (
                f" ({megabytes(self.expanded_weight_bytes)} if the phone expands or copies them)"
            )
        states = f", {megabytes(self.state_bytes)} of states" if self.state_bytes else ""
        left_out = f" The plan leaves out {'; '.join(self.left_out)}." if self.left_out else ""
        parts = f"{weights}{states} and {megabytes(self.peak_bytes)} of activations"
        return f"Planned{self.where}: {parts}, {megabytes(self.total_bytes)} in all.{left_out}"

    @property
    def where(self) -> str:
        """Words such as " at length 64". They are empty for fixed inputs that are not tokens."""
        layout = self.package and self.package.layout
        has_length = not layout or layout.tokens or layout.is_flexible
        return f" at length {self.length:,}" if has_length else ""

    def table(self) -> "pd.DataFrame":
        """A row for each op: its result, and the bytes that are alive while it runs."""
        import pandas as pd

        return pd.DataFrame(self.steps).assign(source="planned")

    def plot(self, kind: str = "live") -> Any:
        """A plotly figure: "live", "weights" or "lengths"."""
        from gptlab.ui.plots.plans import plot

        return plot(self, kind)

    def _ipython_display_(self) -> None:
        from gptlab.ui.plots.plans import show_plan

        show_plan(self)
