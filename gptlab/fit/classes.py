"""The classes of package. Each has one formula for the most that a package takes.

Core ML's are fitted to `published_readings.csv`, and a test holds them to it. Android's is only
checked against it.
"""

from dataclasses import dataclass

from gptlab.files import MB
from gptlab.spec import Need, Recipe

CPU = "CPU_ONLY"
PROCESSORS = {
    "ALL": {"CPU", "GPU", "NE"},
    CPU: {"CPU"},
    "CPU_AND_GPU": {"CPU", "GPU"},
    "CPU_AND_NE": {"CPU", "NE"},
}
TITLES = {
    "ALL": "Core ML's default processors",
    CPU: "the CPU alone",
    "CPU_AND_GPU": "the CPU and GPU",
    "CPU_AND_NE": "the CPU and Neural Engine",
}


@dataclass(frozen=True)
class PackageClass:
    title: str
    runtime_mb: int
    # How many times the weights count, in the type that they are computed in.
    weights: float
    weights_on_cpu: float
    activations: int  # how many times the planned activations count

    def terms(self, need: Need, compute_units: str, is_far_larger: bool) -> dict[str, float]:
        """The bytes that add up to the high end.

        If a model is far larger than any that was measured, its weights count at least once.
        """
        share = self.weights_on_cpu if compute_units == CPU else self.weights
        return {
            "weights": need.expanded_weights * (max(share, 1) if is_far_larger else share),
            "cache": need.cache,
            "activations": self.activations * need.activations,
            "runtime": self.runtime_mb * MB,
        }


RECIPE = PackageClass("a package in the CPU recipe", 15, 1 / 8, 1 / 8, 3)
RECIPE_VARIANT = PackageClass("a variant of the CPU recipe", 20, 0.65, 0.65, 3)
PLAIN = PackageClass("a static package with one function and no cache", 15, 1, 3, 1)
STATIC = PackageClass("a static package with a cache or several functions", 150, 1, 3, 3)


ANDROID_RUNTIME_MB = 20  # assumed, for ExecuTorch's library, its threads and XNNPACK's scratch


def android_terms(need: Need) -> dict[str, float]:
    """XNNPACK packs a copy of every matrix, and the file's own pages may stay in memory too."""
    return {
        "weights": 2 * need.weights,
        "cache": need.cache,
        "activations": need.activations,
        "runtime": ANDROID_RUNTIME_MB * MB,
    }


def classify(recipe: Recipe, compute_units: str) -> PackageClass | None:
    """The first class that describes a package. With none, its peak is unknown."""
    is_single = recipe.functions == 1 and not recipe.has_cache
    if recipe.is_cpu_recipe and compute_units == CPU:
        return RECIPE if is_single and recipe.logits == "all" else RECIPE_VARIANT
    if recipe.is_static:
        return PLAIN if is_single else STATIC
    return None


def processor_for(recipe: Recipe, asked: str | None) -> str:
    """The compute units that a verdict is for, and that the exported Swift uses."""
    return asked or (CPU if recipe.is_cpu_recipe or recipe.aborts_on_gpu else "ALL")
