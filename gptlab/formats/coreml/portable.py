"""Runs a Core ML package op by op on torch's CPU kernels. Its figures are not Core ML's."""

from collections.abc import Iterator
from typing import Any

import torch

from gptlab.errors import GptlabError
from gptlab.formats.base import Runtime
from gptlab.formats.coreml import ops, reader
from gptlab.formats.coreml.blobs import WeightFiles
from gptlab.formats.coreml.ops.layout import slice_update_in_place
from gptlab.formats.coreml.ops.table import Packed, affordable
from gptlab.formats.package import Loader
from gptlab.graph import Function, Op
from gptlab.spec import Arrays

reader.schema("Model")  # import protobuf now, so that it is not measured as part of the load


class PortableRuntime(Runtime):
    def __init__(self, loader: Loader) -> None:
        program = loader.package.program
        names = loader.layout.functions
        functions = {name: program.functions[name] for name in names}
        every_op = (op for each in functions.values() for op in each.compressed + each.ops)
        if missing := ops.unsupported(every_op):
            raise GptlabError(
                f"The portable runtime lacks {', '.join(missing)} for {loader.package.path.name}. "
                'On a Mac, runtime="coreml" runs it.'
            )
        self.weights = WeightFiles()
        self.functions = {name: _Prepared(each, self.weights) for name, each in functions.items()}
        self.declared_states = program.states(names)
        self.reset()

    @torch.inference_mode()
    def reset(self) -> None:
        self.states = {
            state: torch.zeros(affordable(state.fixed or ()), dtype=ops.DTYPES[state.dtype])
            for state in self.declared_states
        }

    @torch.inference_mode()
    def predict(self, function: str, inputs: Arrays) -> Arrays:
        values: dict[str, Any] = {}
        for _ in self.steps(function, inputs, values):
            pass
        prepared = self.functions[function]
        kept = prepared.constant_memory | set(map(_memory, self.states.values()))
        outputs = {}
        for name in prepared.function.outputs:
            tensor = values[name][:] if isinstance(values[name], Packed) else values[name]
            is_view = _memory(tensor) in kept  # callers must not reach a weight or a state
            outputs[name] = (tensor.clone() if is_view else tensor).numpy()
        return outputs

    @torch.inference_mode()
    def advance(self, function: str, inputs: Arrays) -> None:
        """Run only as far as the last write to a state, which skips the head."""
        last_write = self.functions[function].last_write
        for op in self.steps(function, inputs, {}):
            if op is last_write:
                return

    def steps(self, name: str, inputs: Arrays, values: dict[str, Any]) -> Iterator[Op]:
        """Run into `values`, yielding each op while its results are still there."""
        self.weights.require_whole()
        prepared = self.functions[name]
        function = prepared.function
        values.update(prepared.constants)
        values.update((state.name, self.states[state]) for state in function.states)
        for key, var in function.arguments.items():
            values[key] = torch.from_numpy(inputs[key]).to(ops.DTYPES[var.dtype])
        for call, expiring in zip(prepared.calls, function.expiring, strict=True):
            values |= call(values)
            yield call.item
            for key in expiring:
                del values[key]


class _Prepared:
    """A function, with all the work done that does not depend on its inputs."""

    def __init__(self, function: Function, weights: WeightFiles) -> None:
        self.function = function
        self.constants = weights.constants(function)
        tensors = filter(torch.is_tensor, self.constants.values())
        self.constant_memory = set(map(_memory, tensors))
        self.calls = []
        self.last_write = None
        for op in function.ops:
            kernel = slice_update_in_place if op.name in function.updates_in_place else None
            self.calls.append(ops.Call(op, self.constants, kernel))
            if op.type == "write_state":
                self.last_write = op


def _memory(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())
