"""Write a `.ptl` for PyTorch's lite interpreter. This runs in a worker."""

import io
import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import torch
from torch import Tensor, nn

from gptlab.errors import GptlabError, refusing
from gptlab.formats import modules
from gptlab.formats.torchscript.format import HEADER
from gptlab.spec import Layout, Request, stamps

SILENT = (torch.jit.ScriptModule, nn.Dropout)  # the blocks that print no shape
# What the lite interpreter reads. torch would add the model's source, and the paths of its files.
NEEDED = re.compile(
    r"[^/]+/((data|constants|bytecode)(\.pkl|/.+)|extra/.+|(\.data/)?version|byteorder)"
)


def write(request: Request, layout: Layout, path: Path) -> None:
    graph: Any = modules.module(request)
    if isinstance(graph, modules.Flat) and not request.options.print_shapes:
        with suppress(Exception):  # scripting keeps branches. If it fails, the module is traced
            graph.model = torch.jit.script(graph.model)
    try:
        layout = replace(layout, outputs=modules.output_names(request))
    except modules.ChangedBuffer:
        raise
    except GptlabError:
        # The module failed on the example inputs. If they have no declared length, gptlab's guess
        # may be at fault. A scripted module needs no example, so it is saved without tracing.
        script: Any = graph.model
        if not isinstance(script, torch.jit.ScriptModule) or layout.shape:
            raise
        count = len(graph.model.forward.schema.returns[0].type.containedTypes())
        outputs = tuple(f"output_{index}" for index in range(count))
        layout = replace(layout, outputs=outputs or ("output",))
    else:
        script = _traced(graph, request, layout)
    header = {HEADER: stamps.write_header(request, layout)}
    saved = script._save_to_buffer_for_lite_interpreter(_extra_files=header)
    with ZipFile(io.BytesIO(saved)) as whole, ZipFile(path, "w") as shipped:
        for name in filter(NEEDED.fullmatch, whole.namelist()):
            shipped.writestr(ZipInfo(name), whole.read(name))


def _traced(graph: nn.Module, request: Request, layout: Layout) -> Any:
    example = modules.example(request)
    with ExitStack() as hooks:  # a warm worker keeps its model, which must not go on printing
        if request.options.print_shapes:
            hooks.enter_context(graph.register_forward_pre_hook(partial(_before, layout)))
            hooks.enter_context(graph.register_forward_hook(partial(_after, layout.outputs[0])))
            for name, block in graph.get_submodule("model").named_modules():
                depth = sum(not part.isdigit() for part in name.split("."))  # indices do not count
                if name and depth <= 2 and not isinstance(block, SILENT):
                    hooks.enter_context(block.register_forward_hook(partial(_after, name)))
        traced = torch.jit.trace(_Called(graph), example, check_trace=False)
    if any(spec.shape is None for spec in layout.inputs):
        pairs = zip(layout.inputs, example, strict=True)
        inputs = [x.expand(2, 3, -1) if spec.shape is None else x for spec, x in pairs]
        _require_any_rank(traced, graph, inputs)
    return traced


class _Called(nn.Module):
    """Tracing would skip the hooks of the outermost module."""

    def __init__(self, graph: nn.Module) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, *inputs: Tensor) -> Any:
        return self.graph(*inputs)


def _require_any_rank(traced: Any, graph: nn.Module, inputs: list[Tensor]) -> None:
    """Refuse a trace that differs from its module on inputs with more axes than the example."""
    try:
        expected = graph(*inputs)
    except (RuntimeError, ValueError, IndexError):
        return  # the module itself does not take this rank
    remedy = "Pass torch.jit.script(module) instead."
    with refusing((AssertionError, RuntimeError), "Tracing fixed an input's rank", remedy):
        torch.testing.assert_close(traced(*inputs), expected, equal_nan=True)


@torch.jit.script
def _shown(name: str, tensor: Tensor) -> Tensor:
    """Tracing drops a `print`, but keeps a scripted function whole."""
    print("gptlab-shape", name, tensor.shape)
    return tensor


def _before(layout: Layout, block: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(map(_shown, (spec.name for spec in layout.inputs), inputs))


def _after(name: str, block: nn.Module, inputs: Any, output: Any) -> Any:
    if type(output) is tuple and output:
        return _after(name, block, inputs, output[0]), *output[1:]
    return _shown(name, output) if isinstance(output, Tensor) else output
