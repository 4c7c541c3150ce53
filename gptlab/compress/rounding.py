"""Rounding a matrix to fewer bits, and decoding it again. This runs in a worker.

A `hessian` is the mean of x xᵀ over the matrix's inputs x, each weighted by how much it matters.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gptlab.compress.schemes import LEVELS, Scheme

ELEMENTS = 2**22  # rounded at a time, so that no fp32 copy of a whole embedding is made
SHRINKS = (1.0, 0.95, 0.9, 0.85, 0.8, 0.75)  # of a block's scale, trading clipping for finer steps
DAMPING = 0.05  # of the hessian's diagonal, since it comes from a sample
BATCH = 64  # columns whose errors are passed on to the rest together
BOUNDS: dict[str | None, tuple[int, int]] = {"int8": (-127, 127), "int4": (-8, 7)}
TINY = 2**-24  # the smallest positive fp16

# Rounds some columns, given their values and their indices. Returns codes and the rounded values.
Grid = Callable[[Tensor, int | slice], tuple[Tensor, Tensor]]


@dataclass
class Rounded:
    """A matrix's values under its `Scheme`."""

    codes: Tensor  # integers, or indices into a palette
    table: Tensor  # a scale for each block, or the palette
    vectors: dict[str, Tensor]  # column_means, column_scales and row_scales, where it has them
    loss: float = 0.0  # the divergence that rounding is expected to add, if there was a hessian

    def packed(self) -> "Packed":
        """The matrix that integer codes stand for."""

        def decode(rows: Tensor) -> Tensor:
            scales = self.table[rows, :, None]
            blocks = self.codes[rows].reshape(*scales.shape[:2], -1)
            return restored((blocks * scales).flatten(1), self.vectors, rows)

        return Packed(self.codes.shape, torch.float32, decode)


class Packed:
    """A compressed weight. Indexing it by rows decodes just those rows."""

    def __init__(
        self, shape: Sequence[int], dtype: torch.dtype, decode: Callable[[Tensor], Tensor]
    ) -> None:
        self.shape = torch.Size(shape)
        self.dtype = dtype
        self.decode = decode

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        rows = torch.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        return self.decode(rows).to(self.dtype)

    def to(self, dtype: torch.dtype) -> "Packed":
        return Packed(self.shape, dtype, self.decode)


Weight = Tensor | Packed


def tiles(matrix: Tensor, elements: int = ELEMENTS) -> list[slice]:
    """Runs of rows with about `elements` values in each."""
    step = max(1, elements // matrix[0].numel())
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def round_matrix(
    weight: Tensor, scheme: Scheme, hessian: Tensor | None = None, row_weights: Tensor | None = None
) -> Rounded:
    """Round `weight`. With a hessian, later columns make up for each one's error, as in GPTQ.

    `loss` is set only if `row_weights`, which says how much each row matters, is given too.
    """
    vectors = vectors_of(weight, scheme)
    importance = torch.ones(scheme.shape[1])
    gptq = None
    if hessian is not None:
        spread = vectors.get("column_scales", importance)  # `importance` is still all ones
        hessian = hessian * spread * spread[:, None]
        importance = hessian.diagonal()
        gptq = _Gptq(hessian)
    if scheme.kind == "palette4":
        sample = slice(None, None, len(tiles(weight)))
        levels = palette(_normalised(weight, vectors, sample), importance)
    codes = []
    scales = []
    losses = []
    for rows in tiles(weight):
        exact = _normalised(weight, vectors, rows)
        if scheme.kind == "palette4":
            grid = _palette_grid(levels)
        else:
            scales.append(_scales(exact, scheme, importance if gptq else None))
            grid = _integer_grid(scales[-1], scheme)
        found, values = gptq.round(exact, grid) if gptq else grid(exact, slice(None))
        codes.append(found.to(torch.int8))
        if hessian is not None:
            error = values - exact
            losses.append((error @ hessian * error).sum(1) / 2)
    rounded = Rounded(torch.cat(codes), torch.cat(scales) if scales else levels, vectors)
    if losses and row_weights is not None:
        rounded.loss = float(torch.cat(losses) @ row_weights)
    return rounded


def vectors_of(weight: Tensor, scheme: Scheme) -> dict[str, Tensor]:
    """The means and scales that are taken out of a matrix before it is rounded.

    The graph applies them around the product. Scales have a median of 1, so that the values
    between those steps stay inside fp16's range.
    """
    vectors: dict[str, Tensor] = {}
    sample = weight[:: max(1, weight.numel() // ELEMENTS)].float()
    if "column_means" in scheme.vectors:
        vectors["column_means"] = _as_stored(sample.mean(0))
        sample = sample - vectors["column_means"]
    if "column_scales" in scheme.vectors:
        vectors["column_scales"] = _about_one(sample.square().mean(0).sqrt())
    if "row_scales" in scheme.vectors:
        peaks = [_normalised(weight, vectors, rows).abs().amax(1) for rows in tiles(weight)]
        vectors["row_scales"] = _about_one(torch.cat(peaks))
    return vectors


def _about_one(sizes: Tensor) -> Tensor:
    return _as_stored((sizes / sizes.median().clamp(min=1e-30)).clamp(1 / 64, 1024))


def _as_stored(values: Tensor) -> Tensor:
    return values.half().float()


def _normalised(weight: Tensor, vectors: dict[str, Tensor], rows: slice) -> Tensor:
    values = weight[rows].float() - vectors.get("column_means", 0)
    values /= vectors.get("column_scales", 1)
    if "row_scales" in vectors:
        values /= vectors["row_scales"][rows, None]
    return values


def restored(values: Tensor, vectors: Mapping[str, Tensor], rows: Tensor) -> Tensor:
    """Undo `_normalised` for the decoded `values` of some rows."""
    values = values.float() * vectors.get("column_scales", 1)
    if "row_scales" in vectors:
        values *= vectors["row_scales"][rows, None]
    return values + vectors.get("column_means", 0)


def _scales(weight: Tensor, scheme: Scheme, importance: Tensor | None) -> Tensor:
    """A scale for each block. Given each column's importance, it is the one that loses least."""
    low, high = BOUNDS[scheme.kind]
    blocks = weight.reshape(len(weight), -1, scheme.block)
    widest = torch.maximum(blocks.amax(2) / high, blocks.amin(2) / low)
    if importance is None:
        return _as_stored(widest).clamp(min=TINY)
    best = widest
    least = torch.full_like(widest, torch.inf)
    for shrink in SHRINKS:
        scales = _as_stored(widest * shrink).clamp(min=TINY)
        steps = blocks / scales[..., None]
        misses = steps.round().clamp_(low, high).sub_(steps).square_()
        errors = misses.mul_(importance.reshape(-1, scheme.block)).sum(2) * scales**2
        best = torch.where(errors < least, scales, best)
        least = torch.minimum(errors, least)
    return best


def _integer_grid(scales: Tensor, scheme: Scheme) -> Grid:
    by_column = scales.T.repeat_interleave(scheme.block, 0).T

    def grid(values: Tensor, columns: int | slice) -> tuple[Tensor, Tensor]:
        codes = (values / by_column[:, columns]).round_().clamp_(*BOUNDS[scheme.kind])
        return codes, codes * by_column[:, columns]

    return grid


def _palette_grid(levels: Tensor) -> Grid:
    borders = (levels[:-1] + levels[1:]) / 2

    def grid(values: Tensor, columns: int | slice) -> tuple[Tensor, Tensor]:
        codes = torch.bucketize(values.contiguous(), borders)
        return codes, levels[codes]

    return grid


def palette(weight: Tensor, importance: Tensor) -> Tensor:
    """The levels that lose least, by k-means on a histogram."""
    histogram = torch.histogram(weight, 4096, weight=importance.expand_as(weight).contiguous())
    counts = histogram.hist.double().numpy()
    edges = histogram.bin_edges.double().numpy()
    points = (edges[:-1] + edges[1:]) / 2
    density = np.cbrt(counts).cumsum()  # the best levels are spaced by the density's cube root
    levels = np.interp((np.arange(LEVELS) + 0.5) / LEVELS * density[-1], density, points)
    for _ in range(100):
        nearest = np.searchsorted((levels[:-1] + levels[1:]) / 2, points)
        mass = np.bincount(nearest, counts, LEVELS)
        moment = np.bincount(nearest, counts * points, LEVELS)
        levels = np.divide(moment, mass, out=levels, where=mass > 0)
    return _as_stored(torch.from_numpy(levels))


class _Gptq:
    """GPTQ (arxiv.org/abs/2210.17323), taking the columns that matter most first."""

    def __init__(self, hessian: Tensor) -> None:
        diagonal = hessian.diagonal()
        self.order = diagonal.argsort(descending=True, stable=True)
        ridge = DAMPING * (diagonal + diagonal.median()) + 1e-6 * diagonal.max() + 1e-30
        damped = (hessian + ridge.diag())[self.order][:, self.order].double()
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(damped))
        factor = torch.linalg.cholesky(inverse, upper=True)
        # The fraction of each column's error that goes to each later column.
        self.fractions = (factor / factor.diagonal()[:, None]).float()

    def round(self, weight: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        columns = weight.T[self.order]
        order = self.order.tolist()
        codes = torch.empty_like(columns)
        values = torch.empty_like(columns)
        for start in range(0, len(columns), BATCH):
            end = min(start + BATCH, len(columns))
            for i in range(start, end):
                codes[order[i]], rounded = grid(columns[i], order[i])
                values[order[i]] = rounded
                error = columns[i].sub_(rounded)  # in place: `addmm_` below reads these errors
                columns[i + 1 : end].addr_(self.fractions[i, i + 1 : end], error, alpha=-1)
            columns[end:].addmm_(self.fractions[start:end, end:].T, columns[start:end], alpha=-1)
        return codes.T, values.T
