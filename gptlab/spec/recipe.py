"""How a Core ML package is made, as far as its memory on a phone is known to depend on that."""

from dataclasses import dataclass

from gptlab.spec.request import Request
from gptlab.spec.shapes import AnyShape, Buckets, Range, Static

LONGEST_RANGE = 256  # twice the longest that an iPhone has been measured with
LARGEST_DEFAULT = 16  # the default length of the range that iPhones have measured


@dataclass(frozen=True)
class Recipe:
    """Studies store this class. Each default is the most cautious value."""

    ios: int = 15  # the oldest iOS that runs it
    precision: str | None = None
    weights: str | None = None  # their compression
    shape: AnyShape | None = None  # None if it has no bound, or if more varies than one length
    functions: int = 1
    has_cache: bool = False
    logits: str | None = None  # "all" or "last", if it is a language model

    @classmethod
    def of(cls, request: Request) -> "Recipe | None":
        """The recipe of a language model's request, if that is for Core ML."""
        options, shape = request.options, request.shape
        if not options.target:
            return None
        functions = len(shape.lengths) if isinstance(shape, Buckets) else 1
        return cls(
            options.ios,
            options.precision,
            options.weights,
            shape,
            2 if options.prefill else functions,
            options.kv_cache,
            options.logits,
        )

    @property
    def is_static(self) -> bool:
        return isinstance(self.shape, Static | Buckets)

    @property
    def has_short_range(self) -> bool:
        if not isinstance(self.shape, Range):
            return False
        return self.shape.upper <= LONGEST_RANGE and (self.shape.default or 0) <= LARGEST_DEFAULT

    @property
    def has_measured_weights(self) -> bool:
        """Whether iPhones have measured a package whose weights are stored this way."""
        return self.weights in (None, "int8-block")

    @property
    def is_cpu_recipe(self) -> bool:
        """Whether it is made like the model of the Vime keyboard, which iPhones have measured."""
        is_built_alike = self.ios >= 18 and self.precision == "fp32" and self.has_measured_weights
        return bool(self.logits) and is_built_alike and (self.is_static or self.has_short_range)

    @property
    def aborts_on_gpu(self) -> bool:
        """Vime's authors report that the GPU aborts on such weights when the length changes."""
        return self.weights == "int8-block" and not self.is_static
