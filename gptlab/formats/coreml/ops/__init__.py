"""MIL ops on torch's kernels. One table serves running, tracing and planning."""

# Importing each of these modules adds its ops to the table.
from gptlab.formats.coreml.ops import compressed, elementwise, images, layers, layout
from gptlab.formats.coreml.ops.table import DTYPES, Call, unsupported
