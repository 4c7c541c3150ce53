"""The one forward function, the ops that it is built from, and the memory that they need."""

from gptlab.graph.estimate import SHAPES, Estimate, Peak, Tensor, WeightSizes, estimate_forward
from gptlab.graph.forward import Forward, Rotation, StoredMatrix, WeightSource
from gptlab.graph.kv_cache import CACHE
from gptlab.graph.plan import Plan, Shapes, Step, liveness
from gptlab.graph.program import (
    BITS,
    Blob,
    Constant,
    Function,
    Op,
    Program,
    Var,
    count_bytes,
    read_by,
)
