"""The memory that a package needs, by part."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Need:
    """Planned bytes. Studies store this class, so a new field must have a default."""

    weights: int  # as they are stored
    expanded_weights: int  # once the runtime has expanded or copied them
    working: int  # the cache and the activations
    is_flexible: bool = False  # whether it has a flexible shape that can spike at load
    unknown: str | None = None  # what the plan leaves out
    target: str | None = None  # the oldest iOS that runs the package
    cache: int = 0
    plain_weights: int = 0  # the part of the weights that is not compressed

    @property
    def low(self) -> int:
        return self.weights + self.working

    @property
    def high(self) -> int:
        return self.expanded_weights + self.working

    @property
    def mappable(self) -> int:
        """The weights that can be used as they lie in the file."""
        return self.weights if self.weights == self.expanded_weights else self.plain_weights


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
        return self.need.working - self.need.cache

    @property
    def total_bytes(self) -> int:
        return self.need.high
