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
        uses = {
            op.op_type
            for op in weight.child_ops
            if op.params_name_mapping.get(LAYERS.get(op.op_type)) == name
        }
        if uses and weight.val.dtype.kind == "f":
            configs[name] = _config(kind, weight.val.shape, uses)
    method = optimize.palettize_weights if kind == "palette4" else optimize.linear_quantize_weights
    return method(model, optimize.OptimizationConfig(op_name_configs=configs))


def _config(kind: str, shape: tuple[int, ...], uses: set[str]) -> Any:
    if kind == "palette4":
        return optimize.OpPalettizerConfig(mode="custom", lut_function=_palette)
    if kind == "int4" and len(shape) == 2 and (block := _block(shape, uses)):
        return optimize.OpLinearQuantizerConfig(
            dtype=kind, granularity="per_block", block_size=block
        )
    return optimize.OpLinearQuantizerConfig(dtype=kind)  # one scale a channel


def _block(shape: tuple[int, ...], uses: set[str]) -> tuple[int, int] | None:
    """The elements that share a scale. coremltools skips a weight that they do not divide."""
    if uses >= {"gather", "linear"}:
        # A tied head meets a few huge features, which magnify any error in their own columns.
        return shape[0], 1
    is_transposed = "matmul" in uses
    size = math.gcd(shape[0 if is_transposed else 1], BLOCK)
    if size < BLOCK // 2:
        return None
    return (size, 1) if is_transposed else (1, size)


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
