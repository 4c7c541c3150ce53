"""Apple's CPU interpreter. It sometimes aborts as its process exits, so only workers load it."""

import asyncio

import numpy as np

from gptlab.errors import refusing
from gptlab.formats.base import Runtime
from gptlab.formats.coreai.library import authoring, runtime
from gptlab.formats.package import Loader
from gptlab.spec import Arrays


class CoreAIRuntime(Runtime):
    def __init__(self, loader: Loader) -> None:
        with refusing(Exception, f"Core AI cannot load {loader.package.path.name}"):
            asyncio.run(self._load(loader))
        self.reset()

    async def _load(self, loader: Loader) -> None:
        """Leaving the block deletes the compiled file, which the functions keep mapped."""
        async with authoring.AIModelAsset.load(loader.package.path).executable() as model:
            self.functions = {name: model.load_function(name) for name in loader.layout.functions}

    def reset(self) -> None:
        """The functions share one cache."""
        function = next(iter(self.functions.values())).desc
        self.states = {}
        for name in function.state_names:
            state = function.state_descriptor(name)
            self.states[name] = runtime.NDArray(np.zeros(state.shape, state.dtype))

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        arrays = {name: runtime.NDArray(array) for name, array in inputs.items()}
        with refusing(Exception, "Core AI failed to predict"):
            outputs = asyncio.run(self.functions[function](arrays, self.states))
        return {name: output.numpy() for name, output in outputs.items()}
