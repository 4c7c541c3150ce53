"""Apple's runtime, through coremltools. macOS only, and not yet run on a Mac."""

import logging
from pathlib import Path

from gptlab.errors import refusing
from gptlab.formats.base import Runtime
from gptlab.formats.package import Loader
from gptlab.spec import Arrays

logging.getLogger("coremltools").setLevel(logging.ERROR)  # its import warns about unused libraries
import coremltools as ct  # noqa: E402

# Core ML may release an input a second after the call, without the GIL. If that were the last
# reference, Python would crash. These are kept until exit.
_inputs: list[Arrays] = []


class NativeRuntime(Runtime):
    """Loads with `CompiledMLModel`: `MLModel` would compile again, and only warns on failure."""

    @staticmethod
    def compile(package: Path, destination: Path) -> None:
        with refusing(Exception, f"Core ML cannot compile {package.name}"):
            ct.utils.compile_model(str(package), str(destination))

    def __init__(self, loader: Loader) -> None:
        options = loader.options
        self.signatures = loader.package.signatures
        is_multifunction = len(self.signatures) > 1
        hints = None
        if options.reshape_hint:
            hints = {"reshapeFrequency": ct.ReshapeFrequency[options.reshape_hint.capitalize()]}
        with refusing(Exception, f"Core ML cannot load {loader.package.path.name}"):
            self.models = {
                name: ct.models.CompiledMLModel(
                    str(loader.compiled),
                    compute_units=ct.ComputeUnit[options.compute_units or "ALL"],
                    function_name=name if is_multifunction else None,
                    optimization_hints=hints,
                )
                for name in loader.layout.functions
            }
        self.reset()

    def reset(self) -> None:
        """Functions that declare the same states are given one `MLState`."""
        makers = {self.signatures[name].states: model for name, model in self.models.items()}
        self.states = {states: model.make_state() for states, model in makers.items() if states}

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        inputs = dict(inputs)  # coremltools swaps fp16 arrays for fp32 ones in the dict it is given
        _inputs.append(inputs)
        signature = self.signatures[function]
        state = self.states.get(signature.states)
        with refusing(Exception, "Core ML failed to predict"):
            outputs: Arrays = self.models[function].predict(inputs, state)
        return {name: outputs[name] for name in signature.outputs}
