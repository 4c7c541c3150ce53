"""Write a `.pte` for ExecuTorch's XNNPACK backend. `Format.write` calls `write` in a worker."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

from gptlab.compress.rounding import Rounded
from gptlab.formats import modules
from gptlab.formats.executorch import assembly, methods
from gptlab.formats.executorch.kernels import Matrix
from gptlab.formats.weights import ModelWeights
from gptlab.graph import StoredMatrix, Tensor
from gptlab.models import Model, Part
from gptlab.spec import Layout, Range, Request, example_inputs, stamps
from gptlab.text import prompts


class ProgramWeights(ModelWeights):
    """Keeps each constant as the bytes that the file will hold, for all of its methods."""

    def __init__(self, request: Request, calibrated: Path | None) -> None:
        super().__init__(request, calibrated)
        self.data: dict[str, bytes] = {}
        self.matrices: dict[Part, StoredMatrix] = {}

    def matrix(self, part: Part) -> StoredMatrix:
        if part not in self.matrices:
            self.matrices[part] = super().matrix(part)
            self.encoded.clear()  # `data` has its bytes now, so free the tensor
        return self.matrices[part]

    def declare(self, name: str, values: np.ndarray) -> Tensor:
        return self._keep(name, str(values.dtype), values)

    def decode(self, name: str, kind: str, rounded: Rounded) -> Matrix:
        """Store a compressed matrix for the runtime to decode. int4 has two codes in each byte."""
        codes = rounded.codes.numpy()
        if kind == "int8":
            scales = self.declare(f"{name}_scales", rounded.table.numpy())
        else:
            nibbles = (codes + 8).view(np.uint8)
            codes = nibbles[:, ::2] | nibbles[:, 1::2] << 4
            bits = rounded.table.bfloat16().view(torch.int16).numpy()  # NumPy has no bfloat16
            scales = self._keep(f"{name}_scales", "bfloat16", bits)
        # The same codes with other scales are another matrix, so the key depends on both.
        stored = self._keep(name, str(codes.dtype), codes, scales.name)
        return Matrix(name, kind, tuple(rounded.codes.shape), stored, scales)

    def _keep(self, name: str, dtype: str, values: np.ndarray, salt: str = "") -> Tensor:
        data = values.tobytes()
        key = assembly.unique_name(name, data, salt)
        self.data[key] = data
        return Tensor(key, dtype, values.shape)


def write(request: Request, layout: Layout, path: Path, calibrated: Path | None = None) -> None:
    if not request.is_language_model:
        _write_module(request, layout, path)
        return
    weights = ProgramWeights(request, calibrated)
    file = assembly.File(weights.data, weights.matrix(Part("embedding")).values)
    for name, specs in layout.functions.items():
        file.add_method(name, methods.build(request, weights.decoder, weights, specs))
    file.add_setting(stamps.KEY, stamps.write_header(request, layout))
    if layout.context:
        for name, value in _runner_settings(layout, request.language_model).items():
            file.add_setting(name, value)
    file.save(path)


def _runner_settings(layout: Layout, model: Model) -> dict[str, Any]:
    """The methods through which the LLM runner learns how to call `forward`."""
    settings: dict[str, Any] = {
        "use_kv_cache": True,
        "enable_dynamic_shape": bool(layout.chunk),  # without it, a prompt is read token by token
        "get_max_seq_len": layout.chunk or layout.context,
        "get_max_context_len": layout.context,
    }
    if ends := prompts.end_tokens(model, model.tokenizer()):
        settings["get_eos_ids"] = ends
    return settings


def _write_module(request: Request, layout: Layout, path: Path) -> None:
    """A user's own module goes through `torch.export`."""
    layout = replace(layout, outputs=modules.output_names(request))
    # Where ExecuTorch loses a size's upper bound, it plans memory for the example's size.
    # So the example is as long as any input can be.
    longest = max((size.longest for spec in layout.inputs for size in spec.flexible), default=1)
    example = tuple(map(torch.from_numpy, example_inputs(layout.inputs, longest).values()))
    shapes: Any = torch.export.ShapesCollection()
    for spec, tensor in zip(layout.inputs, example, strict=True):
        sizes: Any = enumerate(spec.shape or ())
        shapes[tensor] = {
            axis: torch.export.Dim.DYNAMIC(min=size.lower, max=size.upper)
            for axis, size in sizes
            if isinstance(size, Range)
        }
    lowered = to_edge_transform_and_lower(
        torch.export.export(modules.module(request), example, dynamic_shapes=shapes),
        partitioner=[XnnpackPartitioner()],
        constant_methods={stamps.KEY: stamps.write_header(request, layout)},
    )
    path.write_bytes(lowered.to_executorch().buffer)
