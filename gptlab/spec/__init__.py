"""What to try and what it needs: shapes, inputs, options, `Request`, `Layout` and `Need`."""

from gptlab.spec.inputs import Arrays, InputSpec, describe, example_inputs, shapes_at
from gptlab.spec.layout import LOGITS, TOKENS, Layout
from gptlab.spec.need import Need, Planned
from gptlab.spec.recipe import Recipe
from gptlab.spec.request import DEFAULTS, OPTIONS, TARGETS, Module, Options, Request, as_cell
from gptlab.spec.shapes import Buckets, Enumerated, Range, Shape, Static
