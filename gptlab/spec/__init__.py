"""What to try and what it needs: shapes, inputs, options, `Request`, `Layout` and `Need`."""

from gptlab.spec.inputs import (
    UNBOUNDED_LENGTH,
    Arrays,
    Dimension,
    InputSpec,
    describe,
    example_inputs,
    largest_shapes,
    shapes_at,
)
from gptlab.spec.layout import LOGITS, POSITION, PREFILL, ROW, TOKENS, Functions, Layout
from gptlab.spec.need import Need, Planned
from gptlab.spec.recipe import LARGEST_DEFAULT, LONGEST_RANGE, Recipe
from gptlab.spec.request import (
    CALIBRATED,
    CHOICES,
    DEFAULTS,
    OPTIONS,
    TARGETS,
    Module,
    Options,
    Request,
    as_cell,
)
from gptlab.spec.shapes import MAX_LENGTHS, AnyShape, Buckets, Enumerated, Range, Shape, Static
