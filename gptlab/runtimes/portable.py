"""Runs a Core ML package op by op on torch's CPU kernels. Its figures are not Core ML's."""

from collections.abc import Iterator
from typing import Any

import torch

from gptlab.errors import GptlabError
from gptlab.mil import container, ops, reader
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
        self.constants = {
            name: {key: weights.value(constant) for key, constant in function.constants.items()}
            for name, function in self.functions.items()
        }

    def reset(self) -> None:
        pass

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        values: dict[str, Any] = {}
        for _ in self.steps(function, inputs, values):
            pass
        return {name: values[name].numpy() for name in self.functions[function].outputs}

    def steps(self, name: str, inputs: Arrays, values: dict[str, Any]) -> Iterator[Op]:
        """Run into `values`, yielding each op while its results are still there."""
        function = self.functions[name]
        values.update(self.constants[name])
        for key, var in function.arguments.items():
            values[key] = torch.from_numpy(inputs[key]).to(ops.DTYPES[var.dtype])
        for op, expiring in zip(function.ops, function.expiring, strict=True):
            values.update(zip((var.name for var in op.outputs), ops.apply(op, values), strict=True))
            yield op
            for key in expiring:
                del values[key]
