"""Write a `.pte` for ExecuTorch's XNNPACK backend. This runs in a worker.

With a KV cache, attention is ExecuTorch's own kernel, which writes the cache in place. Every layer
keeps the whole context, windowed or not, so that a prompt can be rewound.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.utils.quant_utils import is_dequant, tag_as_implicit_q_dq
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401 (declares torch.ops.llama)
from torch import Tensor, nn
from transformers import AttentionInterface

from gptlab.formats import modules
from gptlab.formats.executorch import int8, tables
from gptlab.models import Decoder, Model, oracle
from gptlab.spec import InputSpec, Layout, Range, Request, example_inputs, stamps
from gptlab.text import prompts

ATTENTION = "gptlab_cached"


class WeightOnlyLinear(LinearConfig):
    """XNNPACK has kernels for fp32 inputs and int8 weights, which the stock config passes over."""

    def get_deps(self, node: Any, ep: Any) -> tuple[bool, list[Any]]:
        weight = node.args[1]
        if not is_dequant(weight):
            return super().get_deps(node, ep)
        tag_as_implicit_q_dq(weight)
        return True, [weight, *weight.all_input_nodes]


class LinearsOnly(XnnpackPartitioner):
    """Matrices go to XNNPACK, one at a time. The little that is left is quick to run anywhere."""

    def __init__(self) -> None:
        super().__init__([WeightOnlyLinear], per_op_mode=True)
        # This skips the backend's passes for other ops, which would be run for every matrix.
        self.delegation_spec.compile_specs.append(CompileSpec("dqlinear_partitioner", b""))

    def ops_to_not_decompose(self, ep: Any) -> tuple[list[Any], None]:
        """With no filter, which would cost another trace of the whole graph."""
        return [torch.ops.aten.linear.default], None


def write(request: Request, layout: Layout, path: Path) -> None:
    if request.options.kv_cache or request.options.weights:
        graph = _rebuilt(request)
        partitioner = LinearsOnly()
    else:
        layout = replace(layout, outputs=modules.output_names(request))
        graph = modules.module(request)
        partitioner = XnnpackPartitioner()
    constants: dict[str, Any] = {stamps.KEY: stamps.write_header(request, layout)}
    if layout.context:
        constants |= _runner_settings(layout, request.language_model)
    methods = {name: _exported(graph, inputs) for name, inputs in layout.functions.items()}
    lowered = to_edge_transform_and_lower(
        methods, partitioner=[partitioner], constant_methods=constants
    )
    data = bytearray(lowered.to_executorch().buffer)
    if request.is_language_model and (decoder := request.language_model.decoder).tied_head:
        element_bytes = 1 if request.options.weights else 4
        tables.store_once(data, element_bytes * decoder.vocab_size * decoder.n_embd)
    path.write_bytes(data)


def _rebuilt(request: Request) -> nn.Module:
    """Build a model to change, as the worker's own must stay as transformers made it."""
    oracle.forget()
    model = request.model.reference().requires_grad_(False)
    decoder = request.language_model.decoder
    if request.options.weights:
        int8.compress(model, decoder)
    if request.context:
        return Cached(model, decoder, request.context, request.options.logits == "last")
    return modules.Rows(model, decoder)


def _runner_settings(layout: Layout, model: Model) -> dict[str, Any]:
    """The methods through which the LLM runner learns how to call `forward`."""
    settings: dict[str, Any] = {
        "use_kv_cache": True,
        "enable_dynamic_shape": bool(layout.chunk),  # without it, a prompt is read token by token
        "get_max_seq_len": layout.chunk or layout.context,
        "get_max_context_len": layout.context,
    }
    if ends := prompts.end_tokens(model, model.tokenizer()):
        settings["get_eos_ids"] = ends
    return settings


def _exported(graph: nn.Module, inputs: tuple[InputSpec, ...]) -> torch.export.ExportedProgram:
    """Memory is planned for the example's size where no bound is kept, so it is the longest."""
    longest = max((size.longest for spec in inputs for size in spec.flexible), default=1)
    example = tuple(map(torch.from_numpy, example_inputs(inputs, longest).values()))
    shapes: Any = torch.export.ShapesCollection()
    for spec, tensor in zip(inputs, example, strict=True):
        sizes: Any = enumerate(spec.shape or ())
        shapes[tensor] = {
            axis: torch.export.Dim.DYNAMIC(min=size.lower, max=size.upper)
            for axis, size in sizes
            if isinstance(size, Range)
        }
    return torch.export.export(graph, example, dynamic_shapes=shapes)


class LayerCache(nn.Module):
    def __init__(self, decoder: Decoder, context: int) -> None:
        super().__init__()
        shape = (1, context, decoder.n_kv_head, decoder.head_dim)
        self.keys = nn.Buffer(torch.zeros(shape), persistent=False)
        self.values = nn.Buffer(torch.zeros(shape), persistent=False)


class Cached(nn.Module):
    """Takes ids [1, T] and the first one's position. Gives logits [1, T, vocab] or [1, vocab]."""

    def __init__(self, model: Any, decoder: Decoder, context: int, gives_last_row: bool) -> None:
        super().__init__()
        model.set_attn_implementation(ATTENTION)
        self.model = model
        self.decoder = decoder
        self.context = context
        self.gives_last_row = gives_last_row
        self.caches = nn.ModuleList(LayerCache(decoder, context) for _ in range(decoder.n_layer))

    def forward(self, input_ids: Tensor, position: Tensor) -> Tensor:
        start: Any = position[0].item()
        torch._check(start >= 0)
        torch._check(start + input_ids.shape[1] <= self.context)
        positions = position + torch.arange(input_ids.shape[1])
        hidden = self.model.base_model(
            input_ids,
            position_ids=positions[None],
            use_cache=False,
            layer_caches=self.caches,
            start=start,
            window_mask=self._window_mask(positions),
        ).last_hidden_state
        if self.gives_last_row:
            hidden = hidden[:, -1]
        return modules.head(self.model, hidden, self.decoder.logit_cap)

    def _window_mask(self, positions: Tensor) -> Tensor | None:
        """A mask of [T, context] to add to the scores, or `None` if it would hide nothing."""
        window = self.decoder.window
        if not (self.decoder.windowed_layers and window and window < self.context):
            return None
        ages = positions[:, None] - torch.arange(self.context)
        return torch.where((ages >= 0) & (ages < window), 0.0, -torch.inf)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    layer_caches: Any,
    start: int,
    window_mask: Tensor | None,
    sliding_window: int | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    """transformers gives [1, heads, T, head_dim]. It wants T before heads, as the kernels do."""
    cache = layer_caches[module.layer_idx]
    kernels = torch.ops.llama
    query, key, value = (each.transpose(1, 2).contiguous() for each in (query, key, value))
    kernels.update_cache(key, cache.keys, start)
    kernels.update_cache(value, cache.values, start)
    mask = window_mask if sliding_window else None
    is_causal = mask is None
    mixed = kernels.custom_sdpa(query, cache.keys, cache.values, start, mask, 0, is_causal, scaling)
    return mixed, None


AttentionInterface.register(ATTENTION, _attend)
