"""Write a `.ptl` for PyTorch's lite interpreter. Runs in a worker."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gptlab.errors import GptlabError
from gptlab.export import graphs
from gptlab.spec import embedded
from gptlab.spec.recipe import Recipe


def write(recipe: Recipe, path: Path, parent: None) -> None:
    names, graph = graphs.output_names(recipe), graphs.module(recipe)
    if isinstance(graph, graphs.Flat):
        graph.model = _scripted_if_wanted(graph.model, recipe)
    with ExitStack() as hooks:  # a warm worker keeps its model, which must not go on printing
        if recipe.print_shapes:
            hooks.enter_context(graph.register_forward_pre_hook(partial(_before, recipe)))
            hooks.enter_context(graph.register_forward_hook(partial(_after, names[0])))
            for name, block in _blocks(graph.get_submodule("model")):
                hooks.enter_context(block.register_forward_hook(partial(_after, name)))
        traced = torch.jit.trace(_Called(graph), graphs.example(recipe), check_trace=False)
    header = {embedded.FILE_NAME: embedded.dumps(recipe.interface, names)}
    traced._save_for_lite_interpreter(str(path), _extra_files=header)


class _Called(nn.Module):
    """Tracing would skip the hooks of the outermost module."""

    def __init__(self, graph: nn.Module) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, *inputs: Tensor) -> Any:
        return self.graph(*inputs)


def _scripted_if_wanted(model: nn.Module, recipe: Recipe) -> nn.Module:
    """Scripting keeps the branches that a trace would fix, but its blocks take no hooks."""
    open_ranks = [spec.name for spec in recipe.inputs if spec.shape is None]
    if recipe.print_shapes and not open_ranks:
        return model
    try:
        scripted: nn.Module = torch.jit.script(model)
    except OSError:  # a class from a notebook has no source file to compile
        return model
    except Exception as error:  # the compiler raises half a dozen types
        if open_ranks:
            raise GptlabError(
                f"The dynamic rank of {open_ranks[0]} needs a module that can be scripted: {error}"
            ) from None
        return model
    return scripted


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
