"""Give PyTorch the same rounding errors that XNNPACK made. This runs in a worker.

With 4-bit weights, XNNPACK rounds each matrix's input to 8 bits. A tiny difference tips some
roundings the other way, so a simulation is as noisy as a fault. Instead, a copy of the program also
gives each matrix's input, and the errors of rounding those are added to the model's own products.
"""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from executorch import runtime
from executorch.exir import schema
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
from torch import Tensor

from gptlab.compress.rounding import Packed
from gptlab.formats.base import Runtime
from gptlab.formats.executorch import assembly, methods
from gptlab.models import Model, Part, oracle
from gptlab.spec import LOGITS, POSITION, TOKENS, Arrays, Layout

Parts = tuple[Part, ...]  # the matrices that share an input


def rounding_errors(x: Tensor) -> Tensor:
    """XNNPACK spreads 256 levels over the range of each row, with one of them at zero.

    Keep XNNPACK's order of operations: 4-bit embeddings often lie exactly between two levels.
    """
    low = x.amin(-1, keepdim=True).clamp(max=0)
    high = x.amax(-1, keepdim=True).clamp(min=0)
    scale = torch.where(high > low, torch.tensor(255.0) / (high - low), 1)
    lowest, highest = low * scale, high * scale
    # XNNPACK tests (lowest - 128) + (highest + 127) > 0.
    zero = torch.where(lowest + highest > 1, -128 - lowest, 127 - highest).round()
    return (x * scale).round().clamp(-128 - zero, 127 - zero) / scale - x


class Replay(Runtime):
    """Runs the `real` program and its copy together, and pairs each call's logits with PyTorch's.

    The `matrices` hold only codes and scales, and not the vectors applied before and after.
    """

    def __init__(
        self,
        file: PTEFile,
        model: Model,
        matrices: dict[Part, Packed],
        real: Runtime,
        layout: Layout,
    ) -> None:
        self.model = model
        self.matrices = matrices
        self.real = real
        self.layout = layout
        plans = [plan for plan in file.program.execution_plan if plan.name in layout.functions]
        self.tapped = {plan.name: self._tap(plan) for plan in plans}
        self.copy = runtime.Runtime.get().load_program(bytes(serialize_pte_binary(file)))
        self.ids: list[int] = []
        self.errors: dict[Parts, Tensor] = {}  # of each input, at each position
        self.waiting: list[tuple[Tensor, slice]] = []  # logits, and their positions
        self.paired: list[tuple[Tensor, Tensor]] = []

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        layout, decoder = self.layout, self.model.decoder
        position = int(inputs[POSITION][0]) if layout.position else 0
        start = position if layout.context else 0
        if start < len(self.ids):  # this call replaces earlier tokens, and their errors
            self._pair_waiting()
        self.ids[start:] = inputs[TOKENS].ravel().tolist()
        read = answered = slice(start, len(self.ids))
        if layout.gives_last_row:
            row = len(self.ids) - 1 if layout.context else position
            answered = slice(row, row + 1)

        arguments = list(map(torch.from_numpy, inputs.values()))
        _, *taps = self.copy.load_method(function).execute(arguments)
        for parts, x in zip(self.tapped[function], taps, strict=True):
            if parts not in self.errors:
                self.errors[parts] = torch.zeros(layout.length(), x.shape[-1], dtype=torch.half)
            if parts == (decoder.head,):  # PyTorch scales its logits after the head, and not before
                self.errors[parts][answered] = rounding_errors(x) / decoder.logit_scale
            else:
                self.errors[parts][read] = rounding_errors(x)
        outputs = self.real.predict(function, inputs)
        self.waiting.append((torch.from_numpy(outputs[LOGITS]), answered))
        return outputs

    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        self._pair_waiting()
        return self.paired

    def _pair_waiting(self) -> None:
        """PyTorch runs once for all the calls since the text last went back."""
        expected = self._expected()
        self.paired += [(logits, expected[rows].clone()) for logits, rows in self.waiting]
        self.waiting = []

    def _tap(self, plan: schema.ExecutionPlan) -> list[Parts]:
        """Make each 4-bit matrix's input an output, in memory that nothing else overwrites."""
        names = {f"{part}_weight": part for part in self.matrices}
        readers: dict[int, Parts] = defaultdict(tuple)  # by the input's place among the values
        for instruction in plan.chains[0].instructions:
            call = instruction.instr_args
            if isinstance(call, schema.DelegateCall):
                for note in plan.delegates[call.delegate_index].compile_specs:
                    if part := names.get(assembly.plain_name(note.value.decode())):
                        readers[call.args[0]] += (part,)
        arenas = plan.non_const_buffer_sizes
        for index in readers:
            x = plan.values[index].val
            x.allocation_info = assembly.allocation(len(arenas), 0)
            arenas.append(methods.room_for("float32", x.sizes))
            plan.outputs.append(index)
        return list(readers.values())

    def _expected(self) -> Tensor:
        with ExitStack() as hooks:
            for parts, errors in self.errors.items():
                for part in parts:
                    add = partial(self._add_errors, part, errors[: len(self.ids)])
                    hooks.enter_context(oracle.layer(self.model, part).register_forward_hook(add))
            return oracle.logits(self.model, self.ids)

    def _add_errors(self, part: Part, errors: Tensor, layer: Any, x: Any, output: Tensor) -> None:
        output[0][:, self.model.rows(part)] += errors.float() @ self.matrices[part][:].T
