"""The memory that a package needs, by part."""

from dataclasses import dataclass

from gptlab.spec.recipe import Recipe


@dataclass(frozen=True)
class Need:
    """Planned bytes. Studies store this class, so a new field must have a default."""

    weights: int  # as they are stored
    expanded_weights: int  # once the runtime has expanded or copied them
    working: int  # the cache and the activations
    unknown: str | None = None  # what the plan leaves out
    cache: int = 0
    recipe: Recipe | None = None  # of a Core ML package
    looked_up: int = 0  # a `.pte`'s embedding table, whose rows stay in the file until used
    # Nothing reads these. Old studies have them, and must not lose them when saved again.
    is_flexible: bool | None = None
    target: str | None = None
    plain_weights: int | None = None

    @property
    def activations(self) -> int:
        return self.working - self.cache

    @property
    def low(self) -> int:
        return self.weights + self.working

    @property
    def high(self) -> int:
        """With the weights expanded. A verdict's high end differs: see `fit/judge.py`."""
        return self.expanded_weights + self.working


@dataclass(frozen=True, repr=False)
class Planned:
    """The totals that a plan and an estimate share. They are computed, and no device gave them."""

    need: Need

    @property
    def weight_bytes(self) -> int:
        return self.need.weights

    @property
    def expanded_weight_bytes(self) -> int:
        return self.need.expanded_weights

    @property
    def state_bytes(self) -> int:
        return self.need.cache

    @property
    def peak_bytes(self) -> int:
        """The activations that are alive at the worst op."""
        return self.need.activations

    @property
    def total_bytes(self) -> int:
        return self.need.high
