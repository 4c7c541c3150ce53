"""The one forward function, the ops that it is built from, and the memory that they need."""

from gptlab.graph.estimate import Estimate
from gptlab.graph.plan import Plan, Step
from gptlab.graph.program import BITS, Function, Op, Program, Var, count_bytes, read_by
