"""Runs a Core ML package op by op on torch's CPU kernels. Its figures are not Core ML's."""

from collections.abc import Iterator
from typing import Any

import torch

from gptlab.errors import GptlabError
from gptlab.mil import container, ops, reader
from gptlab.mil.ops.table import Packed, affordable
from gptlab.mil.program import Op
from gptlab.mil.weights import Weights
from gptlab.runtimes.base import Source
from gptlab.spec.inputs import Arrays

container.schema("Model")  # a library's import belongs to the baseline, not to the load


class Model:
    def __init__(self, source: Source) -> None:
        program = reader.read(source.path)
        self.functions = {name: program.functions[name] for name in source.interface.functions}
        every_op = (op for f in self.functions.values() for op in f.compressed + f.ops)
        if missing := ops.unsupported(every_op):
            raise GptlabError(
                f"The portable runtime lacks {', '.join(missing)}, which {source.path.name} uses. "
                'On a Mac, runtime="coreml" runs it.'
            )
        weights = Weights()
        self.constants: dict[str, dict[str, Any]] = {name: {} for name in self.functions}
        for function, known in zip(self.functions.values(), self.constants.values(), strict=True):
            known.update((key, weights.value(value)) for key, value in function.constants.items())
            for op in function.compressed:
                _run(op, known)
        self.reset()

    def reset(self) -> None:
        for name, function in self.functions.items():
            for state in function.states:
                shape = affordable(state.fixed or ())
                self.constants[name][state.name] = torch.zeros(shape, dtype=ops.DTYPES[state.dtype])

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        values: dict[str, Any] = {}
        for _ in self.steps(function, inputs, values):
            pass
        outputs = {name: values[name] for name in self.functions[function].outputs}
        return {name: self._own(function, value).numpy() for name, value in outputs.items()}

    def advance(self, function: str, inputs: Arrays) -> None:
        """Update the states and stop, for a token whose logits nobody wants."""
        writes = [op for op in self.functions[function].ops if op.type == "write_state"]
        for op in self.steps(function, inputs, {}):
            if not writes or op is writes[-1]:
                return

    def _own(self, function: str, value: Any) -> torch.Tensor:
        """An output may be a view of a weight or a state, which the caller must not reach."""
        tensor: torch.Tensor = value[:] if isinstance(value, Packed) else value
        kept = (item for item in self.constants[function].values() if torch.is_tensor(item))
        memory = tensor.untyped_storage().data_ptr()
        is_shared = any(item.untyped_storage().data_ptr() == memory for item in kept)
        return tensor.clone() if is_shared else tensor

    def steps(self, name: str, inputs: Arrays, values: dict[str, Any]) -> Iterator[Op]:
        """Run into `values`, yielding each op while its results are still there."""
        function = self.functions[name]
        values.update(self.constants[name])
        for key, var in function.arguments.items():
            values[key] = torch.from_numpy(inputs[key]).to(ops.DTYPES[var.dtype])
        for op, expiring in zip(function.ops, function.expiring, strict=True):
            _run(op, values)
            yield op
            for key in expiring:
                del values[key]


def _run(op: Op, values: dict[str, Any]) -> None:
    values.update(zip((var.name for var in op.outputs), ops.apply(op, values), strict=True))
