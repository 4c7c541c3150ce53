"""The XNNPACK graph for one operator. This runs in a worker."""

import functools
from typing import Any

from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as xnn
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import (
    serialize_xnnpack_binary,
)

from gptlab.compress.schemes import BLOCK
from gptlab.formats.executorch.kernels import Matrix
from gptlab.graph import Tensor, count_bytes
from gptlab.models import Sizes

NO_VALUE = 2**32 - 1
BY_NAME = 2**64 - 1  # the offset of data that the program holds under a name
IS_INPUT, IS_OUTPUT = 1, 2
TYPES = xnn.XNNDatatype
OPERATORS = {
    "BatchMatrixMultiply": xnn.XNNBatchMatrixMultiply,
    "Sigmoid": xnn.XNNSigmoid,
    "Softmax": xnn.XNNSoftmax,
}


class Graph:
    """Its first values are the call's own arguments: the inputs, and then the output."""

    def __init__(self, *shapes: Sizes) -> None:
        *inputs, output = range(len(shapes))
        no_data = xnn.ConstantDataOffset(0, 0)
        self.schema = xnn.XNNGraph("0", [], [], len(shapes), inputs, [output], [no_data])
        for index, shape in enumerate(shapes):
            self.value(TYPES.xnn_datatype_fp32, shape, IS_OUTPUT if index == output else IS_INPUT)

    def value(
        self, kind: Any, shape: Sizes, flags: int = 0, data: int = 0, rounding: Any = None
    ) -> int:
        index = len(self.schema.xvalues)
        argument = index if flags else NO_VALUE
        value = xnn.XNNTensorValue(kind, len(shape), list(shape), data, argument, flags, index)
        if rounding:
            value = xnn.XNNQuantizedTensorValue(value, rounding)
        self.schema.xvalues.append(xnn.XValue(value))
        return index

    def data(self, tensor: Tensor) -> int:
        size = count_bytes(tensor.dtype, tensor.shape)
        self.schema.constant_data.append(xnn.ConstantDataOffset(BY_NAME, size, tensor.name))
        return len(self.schema.constant_data) - 1

    def node(self, operator: Any, *values: int) -> None:
        self.schema.xnodes.append(xnn.XNode(operator(*values, flags=0), debug_handle=0))

    def serialised(self) -> bytes:
        return serialize_xnnpack_binary(self.schema, bytearray())


@functools.lru_cache(maxsize=64)
def plain(operator: str, *shapes: Sizes) -> bytes:
    graph = Graph(*shapes)
    graph.node(OPERATORS[operator], *range(len(shapes)))
    return graph.serialised()


def linear(x: Sizes, weight: Tensor, y: Sizes) -> bytes:
    """XNNPACK multiplies 4-bit weights only by inputs that it has rounded to 8 bits, row by row."""
    graph = Graph(x, y)
    source, target = 0, 1
    if not isinstance(weight, Matrix):
        matrix = graph.value(TYPES.xnn_datatype_fp32, weight.shape, data=graph.data(weight))
    else:
        codes = graph.data(weight.codes)
        scales = {"scale_buffer_idx": graph.data(weight.scales), "num_scales": weight.scales.size}
        if weight.dtype == "int8":
            by_row = xnn.PerChannelQuant([], 0, **scales)
            matrix = graph.value(TYPES.xnn_datatype_qcint8, weight.shape, 0, codes, by_row)
        else:
            by_block = xnn.PerChannelGroupQuant([], 0, BLOCK, **scales)
            matrix = graph.value(TYPES.xnn_datatype_qbint4, weight.shape, 0, codes, by_block)
            rounded = graph.value(
                TYPES.xnn_datatype_qdint8, x, rounding=xnn.PerTokenDynamicQuant(1)
            )
            graph.node(xnn.XNNConvert, source, rounded)
            source = rounded
    graph.node(xnn.XNNFullyConnected, source, matrix, NO_VALUE, target)  # it has no bias
    return graph.serialised()
