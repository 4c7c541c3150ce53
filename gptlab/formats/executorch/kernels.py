"""The forward function's `Builder`, as calls of ExecuTorch's kernels. It imports none of them.

A tensor's shape is the largest that it can have. Each kernel resizes its result as it runs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gptlab.graph import SHAPES, Tensor
from gptlab.graph.builder import FLOATS, Var
from gptlab.models import Sizes

XNNPACK = "xnnpack::"  # before the name of a node that is delegated to XNNPACK
INTEGER = "integer"  # the dtype of a plain number that is known only at run time


@dataclass(frozen=True)
class Matrix(Tensor):
    """A compressed weight. At 4 bits, each code is stored plus 8, two to a byte, low one first."""

    codes: Tensor
    scales: Tensor  # one for each row at 8 bits, or for each block at 4


class Call(NamedTuple):
    kernel: str
    arguments: tuple[Any, ...]
    results: tuple[Tensor, ...]

    def tensors(self) -> Iterator[Tensor]:
        for argument in self.arguments + self.results:
            items = argument if isinstance(argument, list) else [argument]
            yield from (item for item in items if isinstance(item, Tensor))


class Kernels:
    """Records one method. Matrix products go to XNNPACK, and the rest to ExecuTorch's own."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.states: list[Tensor] = []  # which keep their values between runs

    def call(self, kernel: str, shape: Sizes, dtype: str, *arguments: Any) -> Tensor:
        result = Tensor(f"result_{len(self.calls)}", dtype, shape)
        self.calls.append(Call(kernel, arguments, (result,)))
        return result

    def each(self, kernel: str, x: Tensor, *arguments: Any) -> Tensor:
        """Call a kernel whose result is like `x`."""
        return self.call(kernel, x.shape, x.dtype, x, *arguments)

    # Arithmetic and comparisons, which broadcast.

    def add(self, x: Tensor, y: Var, name: str = "") -> Tensor:
        if isinstance(y, Tensor):
            return self.call("aten::add.out", SHAPES["add"](x, y), x.dtype, x, y, 1)
        return self.each("aten::add.Scalar_out", x, y, 1)

    def sub(self, x: Tensor, y: int) -> Tensor:
        return self.add(x, -y)

    def mul(self, x: Tensor, y: Var) -> Tensor:
        if isinstance(y, Tensor):
            return self.call("aten::mul.out", SHAPES["mul"](x, y), x.dtype, x, y)
        return self.each("aten::mul.Scalar_out", x, y)

    def greater(self, x: Tensor, y: Tensor) -> Tensor:
        return self.call("aten::gt.Tensor_out", SHAPES["greater"](x, y), "bool", x, y)

    def less_equal(self, x: Tensor, y: Tensor) -> Tensor:
        return self.each("aten::logical_not.out", self.greater(x, y))

    def logical_or(self, x: Tensor, y: Tensor) -> Tensor:
        return self.each("aten::logical_or.out", x, y)

    # Functions of each element.

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return self.call("aten::_to_copy.out", x.shape, FLOATS[dtype], x, False, None)

    def clip(self, x: Tensor, alpha: float, beta: float) -> Tensor:
        return self.each("aten::clamp.out", x, alpha, beta)

    def gelu(self, x: Tensor, mode: str) -> Tensor:
        if mode == "SIGMOID_APPROXIMATION":
            return self.mul(x, self.sigmoid(self.mul(x, 1.702)))
        return self.each("aten::gelu.out", x, "none" if mode == "EXACT" else "tanh")

    def leaky_relu(self, x: Tensor, alpha: float) -> Tensor:
        return self.each("aten::leaky_relu.out", x, alpha)

    def relu(self, x: Tensor) -> Tensor:
        return self.each("aten::relu.out", x)

    def relu6(self, x: Tensor) -> Tensor:
        return self.clip(x, 0.0, 6.0)

    def sigmoid(self, x: Tensor) -> Tensor:
        return self.each(XNNPACK + "Sigmoid", x)

    def sigmoid_hard(self, x: Tensor, alpha: float, beta: float) -> Tensor:
        return self.clip(self.add(self.mul(x, alpha), beta), 0.0, 1.0)

    def silu(self, x: Tensor) -> Tensor:
        return self.mul(x, self.sigmoid(x))

    def softplus(self, x: Tensor) -> Tensor:
        """It overflows to infinity from 88, which is right for the tanh that follows it."""
        return self.each("aten::log1p.out", self.each("aten::exp.out", x))

    def tanh(self, x: Tensor) -> Tensor:
        return self.each("aten::tanh.out", x)

    # Layers.

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None, name: str) -> Tensor:
        """ExecuTorch refuses a bias beside 8-bit weights, so it is added afterwards."""
        shape = SHAPES["linear"](x, weight, bias)
        y = self.call(XNNPACK + "FullyConnected", shape, x.dtype, x, weight)
        return y if bias is None else self.add(y, bias)

    def matmul(self, x: Tensor, y: Tensor, transpose_y: bool = False, name: str = "") -> Tensor:
        if transpose_y:
            y = self.transpose(y, [0, 1, 3, 2])
        return self.call(XNNPACK + "BatchMatrixMultiply", SHAPES["matmul"](x, y), x.dtype, x, y)

    def softmax(self, x: Tensor, axis: int, name: str) -> Tensor:
        assert axis == -1
        return self.each(XNNPACK + "Softmax", x)

    def layer_norm(
        self, x: Tensor, axes: list, gamma: Tensor, epsilon: float, beta: Tensor | None = None
    ) -> Tensor:
        """The kernel also gives each row's mean and spread, which nothing reads."""
        name = f"result_{len(self.calls)}"
        normed = Tensor(name, x.dtype, x.shape)
        mean = Tensor(f"{name}_mean", x.dtype, (*x.shape[:-1], 1))
        spread = Tensor(f"{name}_spread", x.dtype, mean.shape)
        arguments = (x, [x.shape[-1]], gamma, beta, epsilon)
        self.calls.append(Call("aten::native_layer_norm.out", arguments, (normed, mean, spread)))
        return normed

    def reduce_sum(self, x: Tensor, axes: list, keep_dims: bool) -> Tensor:
        shape = SHAPES["reduce_sum"](x, axes, keep_dims)
        return self.call("aten::sum.IntList_out", shape, x.dtype, x, axes, keep_dims, None)

    # Making and rearranging tensors.

    def concat(self, values: list[Tensor], axis: int) -> Tensor:
        shape = SHAPES["concat"](values, axis)
        return self.call("aten::cat.out", shape, values[0].dtype, values, axis)

    def expand_dims(self, x: Tensor, axes: list) -> Tensor:
        assert len(x.shape) == 1 and axes == [1]
        return self.reshape(x, [-1, 1])

    def gather(self, x: Tensor, indices: Tensor) -> Tensor:
        if isinstance(x, Matrix):
            return self._decoded_rows(x, indices)
        shape = SHAPES["gather"](x, indices)
        return self.call("aten::index_select.out", shape, x.dtype, x, 0, indices)

    def _decoded_rows(self, matrix: Matrix, indices: Tensor) -> Tensor:
        """Reading XNNPACK's own bytes lets the head and the embedding share them."""
        codes = self.gather(matrix.codes, indices)
        scales = self.cast(self.gather(matrix.scales, indices), "fp32")
        if matrix.dtype == "int8":
            return self.mul(self.cast(codes, "fp32"), scales)
        even = self.each("aten::bitwise_and.Scalar_out", codes, 15)
        odd = self.each("aten::bitwise_right_shift.Tensor_Scalar_out", codes, 4)
        pairs = self.call("aten::stack.out", (*codes.shape, 2), codes.dtype, [even, odd], 2)
        width = matrix.shape[1]
        blocks = self.reshape(pairs, [-1, width // scales.shape[1]])
        blocks = self.add(self.cast(blocks, "fp32"), -8.0)
        return self.reshape(self.mul(blocks, self.reshape(scales, [-1, 1])), [-1, width])

    def offsets(self, x: Tensor) -> Tensor:
        """The numbers from 0 up to the length of `x`."""
        length = self.call("aten::sym_size.int", (), INTEGER, x, 0)
        return self.call("aten::arange.out", x.shape[:1], "int64", length)

    def reshape(self, x: Tensor, shape: list) -> Tensor:
        return self.call("aten::view_copy.out", SHAPES["reshape"](x, shape), x.dtype, x, shape)

    def reverse(self, x: Tensor, axes: list) -> Tensor:
        """ExecuTorch's `flip` would work out the place of every element."""
        (axis,) = axes
        return self.concat(self.split(x, x.shape[axis], axis)[::-1], axis)

    def split(self, x: Tensor, num_splits: int, axis: int) -> list[Tensor]:
        axis %= len(x.shape)  # the kernel aborts on a negative one
        shape = list(x.shape)
        size = shape[axis] = shape[axis] // num_splits
        return [
            self.call("aten::narrow_copy.out", tuple(shape), x.dtype, x, axis, start, size)
            for start in range(0, x.shape[axis], size)
        ]

    def slice_by_index(self, x: Tensor, begin: list[int], end: list[int]) -> Tensor:
        """It slices only the first axis."""
        shape = SHAPES["slice_by_index"](x, begin, end)
        return self.call("aten::slice_copy.Tensor_out", shape, x.dtype, x, 0, begin[0], end[0], 1)

    def last(self, x: Tensor) -> Tensor:
        return self.call("aten::slice_copy.Tensor_out", (1,), x.dtype, x, 0, -1, None, 1)

    def tile(self, x: Tensor, reps: list) -> Tensor:
        times, across = reps
        assert across == 1
        return self.concat([x] * times, 0)

    def transpose(self, x: Tensor, perm: list) -> Tensor:
        return self.call("aten::permute_copy.out", SHAPES["transpose"](x, perm), x.dtype, x, perm)

    # The KV cache.

    def item(self, x: Tensor) -> Tensor:
        return self.call("aten::_local_scalar_dense", (), INTEGER, x)

    def remember(self, x: Tensor, start: Tensor, context: int) -> Tensor:
        """Write `x`, of [1, T, heads, D], into a new state at `start`. Return the whole state."""
        state = Tensor(f"state_{len(self.states)}", x.dtype, (1, context, *x.shape[2:]))
        self.states.append(state)
        self.call("llama::update_cache.out", (1,), x.dtype, x, state, start)
        return state
