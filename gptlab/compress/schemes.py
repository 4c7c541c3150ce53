"""How each matrix of a model is stored, which follows from its config and the options alone."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from gptlab.models import Decoder, Part
from gptlab.spec import Options

SMALLEST = 2048  # elements: a smaller weight is not worth compressing
BLOCK = 32  # neighbours in a row that share a scale
LONG_HEAD = 65_536  # rows
LEVELS = 16  # of a palette
MIXED_FRACTION = 0.6  # "mixed" spends this much of what 8 bits throughout would add to 4


@dataclass(frozen=True)
class Scheme:
    """How a matrix is stored: row_scales × decoded values × column_scales + column_means."""

    kind: str | None  # "int8", "int4", "palette4", or None for plain floats
    shape: tuple[int, ...]
    is_centred: bool = False  # whether each column's mean is kept apart
    scales_columns: bool = False  # whether each column's scale is kept apart, even if not centred
    has_blocks: bool = False  # whether int8 has a scale for each block, as int4 does

    @property
    def block(self) -> int:
        """How many neighbours in a row share one scale."""
        columns = self.shape[1]
        size = math.gcd(columns, BLOCK)
        is_blocked = self.kind == "int4" and size >= BLOCK // 2
        return size if is_blocked or self.has_blocks else columns

    @property
    def vectors(self) -> dict[str, int]:
        """The vectors that the graph applies around the matrix, with their lengths."""
        rows, columns = self.shape
        found: dict[str, int] = {}
        if self.kind == "palette4":  # its 16 levels must serve every row and column
            found |= {"row_scales": rows, "column_scales": columns}
        if self.scales_columns or (self.is_centred and self.kind):
            found["column_scales"] = columns
        if self.is_centred:  # a few of the head's columns are huge, and so are their inputs
            found["column_means"] = columns
        return found

    def stored_bytes(self, options: Options) -> int:
        """The size of a compressed matrix with its scales or palette, but not its `vectors`."""
        elements = math.prod(self.shape)
        float_bytes = 2 if options.precision == "fp16" else 4
        if self.kind == "palette4":
            return elements // 2 + float_bytes * LEVELS
        blocks = elements // self.block
        integers = elements if self.kind == "int8" else elements // 2
        if self.kind == "int4" and not options.target:  # only Android has that, with bf16 scales
            return integers + 2 * blocks
        zero_points = 0 if options.target == "iOS18" else blocks
        return integers + float_bytes * blocks + zero_points


def scheme_of(decoder: Decoder, part: Part, options: Options, upgraded: bool = False) -> Scheme:
    """The scheme for the options. "mixed" means 4 bits, or 8 for an `upgraded` matrix."""
    shape = decoder.shape(part)
    is_head = part == decoder.head
    kind = ("int8" if upgraded else "int4") if options.weights == "mixed" else options.weights
    # The table of positions stays exact, because it is small and every token reads it.
    stays_exact = len(shape) != 2 or math.prod(shape) < SMALLEST or part.role == "positions"
    if kind == "int8-block" and not stays_exact:  # as iPhones have run it, with nothing kept apart
        would_round = is_head and decoder.offset_logits and options.precision == "fp16"
        return Scheme("int8", shape, is_centred=would_round, has_blocks=True)
    # Core ML is reported to give garbage from a long int8 head with a scale for each row, when it
    # is given several tokens. From iOS 18, blocks avoid that. Before, the head stays uncompressed.
    gets_several = options.logits == "all" and bool(options.prefill or not options.kv_cache)
    is_at_risk = is_head and kind == "int8" and shape[0] >= LONG_HEAD and gets_several
    has_blocks = is_at_risk and options.target == "iOS18"
    if not kind or stays_exact or (is_at_risk and options.target and not has_blocks):
        return Scheme(None, shape, is_centred=is_head and decoder.offset_logits)
    is_centred = is_head and (decoder.tied_head or decoder.offset_logits)
    # What comes through a gate is so large that a column scale could overflow it. With "mixed",
    # the graph must be the same whichever matrices are upgraded.
    follows_gate = part.role in ("down", "conv_output")
    scales_columns = options.weights == "int8" and part.layer is not None and not follows_gate
    return Scheme(kind, shape, is_centred, scales_columns, has_blocks)


def upgrade_bytes(decoder: Decoder, part: Part, options: Options) -> int:
    """The bytes that a matrix of a "mixed" package gains by going from 4 bits to 8."""
    wide, narrow = (scheme_of(decoder, part, options, upgraded) for upgraded in (True, False))
    return wide.stored_bytes(options) - narrow.stored_bytes(options) if wide.kind else 0


def planned_upgrades(decoder: Decoder, options: Options) -> dict[Part, int]:
    """For "mixed", how many of each role get 8 bits if nothing is measured: the largest first.

    Calibration may choose other matrices, with the same total size.
    """
    counts = decoder.counts
    costs = {part: cost for part in counts if (cost := upgrade_bytes(decoder, part, options))}
    left = MIXED_FRACTION * sum(costs[part] * counts[part] for part in costs)
    upgrades = {}
    for part in sorted(costs, key=lambda part: -costs[part]):
        upgrades[part] = min(counts[part], int(left // costs[part]))
        left -= upgrades[part] * costs[part]
    return upgrades


class Upgrades(NamedTuple):
    avoided_loss: float
    parts: list[Part]


def choose_upgrades(decoder: Decoder, options: Options, losses: dict[Part, float]) -> set[Part]:
    """Pick the matrices that lose most at 4 bits, to within 2% of the planned bytes."""
    planned = planned_upgrades(decoder, options)
    budget = sum(count * upgrade_bytes(decoder, part, options) for part, count in planned.items())
    by_cost = defaultdict(list)
    for part in sorted(decoder.parts, key=lambda part: -losses.get(part, 0)):
        if cost := upgrade_bytes(decoder, part, options):
            by_cost[cost].append(part)
    # This is a knapsack: for each total of bytes, keep the choice that avoids the most loss.
    best = {0: Upgrades(0.0, [])}
    for cost, parts in by_cost.items():
        for spent, (avoided, chosen) in list(best.items()):
            for count, part in enumerate(parts, 1):
                total = spent + count * cost
                avoided += losses.get(part, 0)
                if total <= budget and (total not in best or avoided > best[total].avoided_loss):
                    best[total] = Upgrades(avoided, chosen + parts[:count])
    near = [best[total] for total in best if total >= 0.98 * budget]
    return set(max(near, key=lambda each: each.avoided_loss).parts)
