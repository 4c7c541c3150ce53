"""MIL ops on torch's kernels. One table serves running, tracing and planning."""

from gptlab.mil.ops import elementwise, indexing, layers, layout
from gptlab.mil.ops.table import DTYPES, apply, unsupported

__all__ = ["DTYPES", "apply", "elementwise", "indexing", "layers", "layout", "unsupported"]
