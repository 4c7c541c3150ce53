"""ExecuTorch's own runtime. Loading a method reserves its whole arena."""

import io
from contextlib import redirect_stderr

import torch
from executorch import runtime
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401 (a KV cache's kernels)
from executorch.extension.pybindings import portable_lib

from gptlab.errors import GptlabError, refusing
from gptlab.formats.base import Runtime
from gptlab.formats.package import Loader
from gptlab.spec import Arrays


class ExecuTorchRuntime(Runtime):
    def __init__(self, loader: Loader) -> None:
        with redirect_stderr(io.StringIO()):  # start its threads, and hide what they log
            portable_lib._threadpool_get_thread_count()
        self.path = loader.package.path
        self.layout = loader.layout
        self.size = self.path.stat().st_size
        self.reset()

    def reset(self) -> None:
        """Only loading again restores a method's buffers."""
        self.methods = {}
        with refusing(RuntimeError, f"ExecuTorch cannot load {self.path.name}"):
            self.program = runtime.Runtime.get().load_program(self.path)
            for name in self.layout.functions:
                self.methods[name] = self.program.load_method(name)

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        path = self.path
        if path.exists() and path.stat().st_size < self.size:  # a mapped file would crash
            raise GptlabError(f"{path} was cut short after loading: restore it, and load again.")
        with refusing(RuntimeError, "ExecuTorch failed to predict"):
            results = self.methods[function].execute(list(map(torch.from_numpy, inputs.values())))
        arrays = [torch.as_tensor(result).numpy() for result in results]
        return dict(zip(self.layout.outputs, arrays, strict=True))
