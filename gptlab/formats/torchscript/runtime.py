"""PyTorch's lite interpreter. Loading a file runs its code."""

import warnings

import torch
from torch.jit.mobile import _load_for_lite_interpreter

from gptlab.errors import refusing
from gptlab.formats.base import Runtime
from gptlab.formats.package import Loader
from gptlab.spec import Arrays


class LiteRuntime(Runtime):
    def __init__(self, loader: Loader) -> None:
        self.path = loader.package.path
        self.outputs = loader.layout.outputs
        self.reset()

    def reset(self) -> None:
        """Only loading again restores a module's buffers."""
        # It warns that it is deprecated.
        with (
            refusing(Exception, f"The lite interpreter cannot load {self.path.name}"),
            warnings.catch_warnings(action="ignore"),
        ):
            self.module = _load_for_lite_interpreter(str(self.path))

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        with refusing(Exception, "The lite interpreter failed to predict"), torch.inference_mode():
            results = self.module(*map(torch.from_numpy, inputs.values()))
        results = results if isinstance(results, tuple) else (results,)
        return {name: result.numpy() for name, result in zip(self.outputs, results, strict=True)}
