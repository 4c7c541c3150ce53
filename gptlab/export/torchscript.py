"""Write a `.ptl` for PyTorch's lite interpreter. Runs in a worker."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gptlab.errors import GptlabError
from gptlab.export import graphs
from gptlab.spec import embedded
from gptlab.spec.recipe import Recipe


def write(recipe: Recipe, path: Path) -> None:
    graph: Any = graphs.module(recipe)
    if isinstance(graph, graphs.Flat) and not recipe.print_shapes:
        with suppress(Exception):  # scripting keeps branches, but not all that traces will script
            graph.model = torch.jit.script(graph.model)
    try:
        names = graphs.output_names(recipe)
    except GptlabError:  # the sizes that were guessed for an unbounded input need not suit it
        if not (isinstance(graph.model, torch.jit.ScriptModule) and recipe.interface.shape is None):
            raise
        method: Any = graph.model.forward
        returns = method.schema.returns[0].type.containedTypes()
        _save(graph.model, recipe, [f"output_{i}" for i in range(len(returns))] or ["output"], path)
        return
    with ExitStack() as hooks:  # a warm worker keeps its model, which must not go on printing
        if recipe.print_shapes:
            hooks.enter_context(graph.register_forward_pre_hook(partial(_before, recipe)))
            hooks.enter_context(graph.register_forward_hook(partial(_after, names[0])))
            for name, block in _blocks(graph.get_submodule("model")):
                hooks.enter_context(block.register_forward_hook(partial(_after, name)))
        traced = torch.jit.trace(_Called(graph), graphs.example(recipe), check_trace=False)
    if any(spec.shape is None for spec in recipe.inputs):
        _require_any_rank(traced, graph, recipe)
    _save(traced, recipe, names, path)


def _save(script: Any, recipe: Recipe, outputs: list[str], path: Path) -> None:
    header = {embedded.FILE_NAME: embedded.dumps(recipe.interface, outputs)}
    script._save_for_lite_interpreter(str(path), _extra_files=header)


class _Called(nn.Module):
    """Tracing would skip the hooks of the outermost module."""

    def __init__(self, graph: nn.Module) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, *inputs: Tensor) -> Any:
        return self.graph(*inputs)


def _require_any_rank(traced: Any, graph: nn.Module, recipe: Recipe) -> None:
    pairs = zip(recipe.inputs, graphs.example(recipe), strict=True)
    inputs = [x.expand(2, 3, -1) if spec.shape is None else x for spec, x in pairs]
    try:
        expected = graph(*inputs)
    except (RuntimeError, ValueError, IndexError):
        return  # the module itself does not take this rank
    try:
        torch.testing.assert_close(traced(*inputs), expected, equal_nan=True)
    except (AssertionError, RuntimeError):
        raise GptlabError(
            "Tracing fixed an input's rank: pass torch.jit.script(module) instead."
        ) from None


def _blocks(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Children and grandchildren, where the members of a list count as the list's generation."""
    for name, block in model.named_modules():
        depth = sum(not part.isdigit() for part in name.split("."))
        if name and depth <= 2 and not isinstance(block, torch.jit.ScriptModule | nn.Dropout):
            yield name, block


@torch.jit.script
def _shown(name: str, tensor: Tensor) -> Tensor:
    """Tracing drops a `print`, but keeps a scripted function whole."""
    print("gptlab-shape", name, tensor.shape)
    return tensor


def _before(recipe: Recipe, block: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(map(_shown, (spec.name for spec in recipe.inputs), inputs))


def _after(name: str, block: nn.Module, inputs: Any, output: Any) -> Any:
    if type(output) is tuple and output:
        return _after(name, block, inputs, output[0]), *output[1:]
    return _shown(name, output) if isinstance(output, Tensor) else output
