"""What to do about a flexible package that gptlab did not write, as lines for its own project."""

from dataclasses import dataclass

from gptlab.fit.classes import CPU
from gptlab.fit.judge import Fit
from gptlab.spec import LARGEST_DEFAULT, LONGEST_RANGE


@dataclass(frozen=True)
class Step:
    label: str
    place: str  # where the code goes
    code: str
    basis: str  # what is known, and what is inferred

    def __str__(self) -> str:
        return f"{self.label}. {self.basis} {self.place}:\n{self.code}"


class Steps(list[Step]):
    def __repr__(self) -> str:
        return "\n".join(f"{number}. {step}" for number, step in enumerate(self, 1))

    def _repr_html_(self) -> str:
        from gptlab.ui.display import render

        return render("needs.steps", self)


CONVERT = "In your call of ct.convert"
IN_SHAPE = "In your ct.TensorType (keep any other axes that it has)"
ON_CPU = Step(
    "Have your app load it on the CPU alone",
    "In Swift",
    "let configuration = MLModelConfiguration()\n"
    "configuration.computeUnits = .cpuOnly\n"
    "let model = try MLModel(contentsOf: url, configuration: configuration)",
    "The Vime keyboard runs a flexible length on the CPU with no spike in memory. "
    "We infer that the spike comes from preparing the GPU or the Neural Engine.",
)
FOR_IOS_18 = Step(
    "Convert it for iOS 18",
    CONVERT,
    "minimum_deployment_target=ct.target.iOS18,",
    "The Vime keyboard's package is for iOS 18, and the packages that spiked were for iOS 15."
    " Whether that matters is not known, and the app will then need iOS 18.",
)
IN_FP32 = Step(
    "Compute in 32 bits",
    CONVERT,
    "compute_precision=ct.precision.FLOAT32,",
    "On a Mac's CPU, one model took 132 MB as a 16-bit package with six functions and a cache, "
    "and 19 MB as a plain 32-bit one. We infer that the CPU widens 16-bit weights as it loads "
    "them. The file will be twice as large.",
)
IN_BLOCKS = Step(
    "Leave its weights uncompressed, or give them 8 bits in blocks",
    "In place of your compression's config",
    'ct.optimize.coreml.OpLinearQuantizerConfig(granularity="per_block", block_size=32)',
    "Those two took the same memory on a Mac. "
    "Nobody has published this test for other kinds of compression.",
)


def find_steps(fit: Fit) -> Steps:
    """The steps in the order to try them, without those that the package has taken already."""
    recipe, request = fit.subject.recipe, fit.subject.request
    is_own_graph = request and request.options.graph == "own"
    if not recipe or recipe.is_static or is_own_graph or not fit.grade:
        return Steps()
    length = fit.subject.longest or LONGEST_RANGE
    steps = Steps()
    if recipe.logits:  # only language models have been measured with a flexible shape
        if fit.budget.compute_units != CPU:
            steps.append(ON_CPU)
        if recipe.ios < 18:
            steps.append(FOR_IOS_18)
        if recipe.precision != "fp32":
            steps.append(IN_FP32)
        if not recipe.has_short_range:
            steps.append(_short_range(min(length, LONGEST_RANGE)))
        if not recipe.has_measured_weights:
            steps.append(IN_BLOCKS)
    steps.append(_fixed(length))
    return steps


def _short_range(length: int) -> Step:
    return Step(
        "Declare a short range, with a small default",
        IN_SHAPE,
        f"shape=[ct.RangeDim(1, {length}, default={min(length, LARGEST_DEFAULT)})],",
        "Core ML allocates for the default length at load, and the Vime keyboard's default is 16. "
        "Each token's logits take 4 bytes for each word of the vocabulary, so keep the range "
        "short.",
    )


def _fixed(length: int) -> Step:
    return Step(
        "Use a fixed shape, and pad shorter inputs on the right",
        IN_SHAPE,
        f"shape=[{length}],",
        "One developer's small GPT-2 had no spike in memory this way, on the default processors."
        " It needs none of the other steps.",
    )
