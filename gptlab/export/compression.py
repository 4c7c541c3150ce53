"""Compress a converted model's weights, and nothing else. Runs in a worker."""

import math
from typing import Any

import numpy as np
from coremltools.optimize import coreml as optimize

LAYERS = {"linear": "weight", "matmul": "y", "gather": "x", "conv": "weight"}
SMALLEST = 2048  # elements
BLOCK, PALETTE = 32, 16


def apply(model: Any, kind: str) -> Any:
    """Weights are picked by name, or coremltools would compress the causal mask too."""
    configs = {}
    for name, weight in optimize.get_weights_metadata(model, SMALLEST).items():
        uses = [
            op.op_type
            for op in weight.child_ops
            if op.params_name_mapping.get(LAYERS.get(op.op_type)) == name
        ]
        if uses and weight.val.dtype.kind == "f":
            configs[name] = _config(kind, weight.val.shape, inputs=0 if uses[0] == "matmul" else 1)
    method = optimize.palettize_weights if kind == "palette4" else optimize.linear_quantize_weights
    return method(model, optimize.OptimizationConfig(op_name_configs=configs))


def _config(kind: str, shape: tuple[int, ...], inputs: int) -> Any:
    if kind == "palette4":
        return optimize.OpPalettizerConfig(mode="custom", lut_function=_palette)
    if kind == "int8" or len(shape) != 2 or math.gcd(shape[inputs], BLOCK) < BLOCK // 2:
        return optimize.OpLinearQuantizerConfig(dtype=kind)  # one scale a channel
    block = [1, 1]
    block[inputs] = math.gcd(shape[inputs], BLOCK)  # a weight that it does not divide is skipped
    return optimize.OpLinearQuantizerConfig(
        dtype=kind, granularity="per_block", block_size=tuple(block)
    )


def _palette(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """k-means on a histogram, which is quick and needs no scikit-learn."""
    values = weight.ravel().astype(np.float32)
    counts, edges = np.histogram(values, 4096)
    points = (edges[:-1] + edges[1:]) / 2
    density = np.cbrt(counts).cumsum()  # the best levels are spaced by the density's cube root
    centres = np.interp((np.arange(PALETTE) + 0.5) / PALETTE * density[-1], density, points)
    for _ in range(100):
        nearest = np.searchsorted((centres[:-1] + centres[1:]) / 2, points)
        mass, moment = (np.bincount(nearest, w, PALETTE) for w in (counts, counts * points))
        centres = np.where(mass > 0, moment / np.maximum(mass, 1), centres)
    borders = ((centres[:-1] + centres[1:]) / 2).astype(np.float32)
    return centres.astype(weight.dtype), np.searchsorted(borders, values).astype(np.uint8)
