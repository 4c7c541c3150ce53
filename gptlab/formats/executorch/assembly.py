"""Lay methods out as ExecuTorch's tables of values and instructions. This runs in a worker.

The serialisers are private to ExecuTorch, which is why its version is pinned.
"""

import hashlib
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from executorch.exir import schema
from executorch.exir._serialize._named_data_store import NamedDataStoreOutput
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
from executorch.exir._serialize.data_serializer import DataEntry
from executorch.exir.backend.compile_spec_schema import CompileSpec

from gptlab.formats.executorch import methods, xnnpack
from gptlab.formats.executorch.kernels import INTEGER, XNNPACK, Call, Matrix
from gptlab.formats.executorch.methods import ALIGNMENT, Method
from gptlab.formats.executorch.tables import SCALAR_TYPES
from gptlab.graph import Tensor

ACTIVATIONS, STATES = 1, 2  # the arenas of a method
LITERALS = {bool: schema.Bool, int: schema.Int, float: schema.Double, str: schema.String}


class File:
    """A `.pte` being built. Kernels read constants from segment 0. XNNPACK finds matrices by name.

    Segment 0 starts with the `embedding`, and is also stored under the embedding's name. So
    XNNPACK finds a tied head there, and the file holds that matrix only once.
    """

    def __init__(self, data: dict[str, bytes], embedding: Tensor) -> None:
        self.data = data
        self.embedding, *_ = _stored_names(embedding)
        self.constants = [self.embedding]
        self.matrices: set[str] = set()
        self.plans: list[schema.ExecutionPlan] = []
        self.graphs: list[bytes] = []

    def add_method(self, name: str, method: Method) -> None:
        plan = Plan(self, name)
        for arena, places in (
            (ACTIVATIONS, methods.arena(method)),
            (STATES, methods.one_after_another(method.states)),
        ):
            plan.schema.non_const_buffer_sizes.append(methods.size_of(places))
            for tensor, place in places.items():
                plan.places[tensor] = allocation(arena, place.start)
        plan.schema.inputs += map(plan.index, method.inputs)
        for call in method.calls:
            plan.add(call)
        plan.schema.outputs.append(plan.index(method.logits))

    def add_setting(self, name: str, value: Any) -> None:
        """A method that only gives a value, or each of a list of them."""
        plan = Plan(self, name)
        plan.schema.outputs += map(plan.index, value if isinstance(value, list) else [value])

    def save(self, path: Path) -> None:
        blocks = [self.data[name] for name in self.constants]
        blocks = [block + bytes(-len(block) % ALIGNMENT) for block in blocks]
        starts = accumulate(map(len, blocks[:-1]), initial=0)
        offsets = [0, *starts]  # index 0 is reserved: it means that a tensor is not a constant
        named = {self.embedding: b"".join(blocks)}
        named |= {name: self.data[name] for name in sorted(self.matrices - {self.embedding})}
        entries = {name: DataEntry(index, ALIGNMENT, None) for index, name in enumerate(named)}
        program = schema.Program(
            version=0,
            execution_plan=self.plans,
            constant_buffer=[],
            backend_delegate_data=list(map(schema.BackendDelegateInlineData, self.graphs)),
            segments=[],
            constant_segment=schema.SubsegmentOffsets(0, offsets),
        )
        whole = PTEFile(program, named_data=NamedDataStoreOutput(list(named.values()), entries, {}))
        with path.open("wb") as file:
            serialize_pte_binary(whole).write_to_file(file)


def unique_name(name: str, data: bytes, salt: str) -> str:
    """Add a digest to the name: on Android, an app's models share packed weights by name."""
    digest = hashlib.sha256(data)
    digest.update(salt.encode())
    return f"{name}:{digest.hexdigest()[:16]}"


def plain_name(unique: str) -> str:
    return unique.partition(":")[0]


def allocation(arena: int, offset: int) -> schema.AllocationDetails:
    high, low = divmod(offset, 2**32)
    return schema.AllocationDetails(arena, low, high)


def _stored_names(weight: Tensor) -> list[str]:
    """The name of a matrix's values, and then of its scales if it is compressed."""
    return [weight.codes.name, weight.scales.name] if isinstance(weight, Matrix) else [weight.name]


def _index_in(items: list, item: Any) -> int:
    """The item's place, where it is appended if it is new."""
    if item not in items:
        items.append(item)
    return items.index(item)


class Plan:
    """One method's tables. An instruction's arguments are indices into its values."""

    def __init__(self, file: File, name: str) -> None:
        self.file = file
        self.places: dict[Tensor, schema.AllocationDetails] = {}
        self.indices: dict[Any, int] = {}
        self.instructions: list[schema.Instruction] = []
        self.schema = schema.ExecutionPlan(
            name=name,
            container_meta_type=schema.ContainerMetadata("", ""),
            values=[],
            inputs=[],
            outputs=[],
            chains=[schema.Chain([], [], self.instructions, None)],
            operators=[],
            delegates=[],
            non_const_buffer_sizes=[0],  # arenas count from 1
        )
        file.plans.append(self.schema)

    def add(self, call: Call) -> None:
        is_delegated = call.kernel.startswith(XNNPACK)
        instruction = self._delegate_call(call) if is_delegated else self._kernel_call(call)
        self.instructions.append(schema.Instruction(instruction))

    def _kernel_call(self, call: Call) -> schema.KernelCall:
        """A kernel that writes tensors takes them as arguments, and again as what it returns."""
        name, _, overload = call.kernel.partition(".")
        operator = _index_in(self.schema.operators, schema.Operator(name, overload))
        first, *others = call.results
        returned = [list(call.results) if others else first]
        written = [] if first.dtype == INTEGER else call.results
        values = [*call.arguments, *written, *returned]
        return schema.KernelCall(operator, list(map(self.index, values)))

    def _delegate_call(self, call: Call) -> schema.DelegateCall:
        operator = call.kernel.removeprefix(XNNPACK)
        tensors = [*call.arguments, *call.results]
        notes = []
        if operator == "FullyConnected":
            x, weight, y = tensors
            tensors = [x, y]
            graph = xnnpack.linear(x.shape, weight, y.shape)
            names = _stored_names(weight)
            self.file.matrices.update(names)
            notes = [CompileSpec("weight", names[0].encode())]  # which a replay reads
        else:
            graph = xnnpack.plain(operator, *(tensor.shape for tensor in tensors))
        place = _index_in(self.file.graphs, graph)
        data = schema.BackendDelegateDataReference(schema.DataLocation.INLINE, place)
        delegate = schema.BackendDelegate("XnnpackBackend", data, notes)
        index = _index_in(self.schema.delegates, delegate)
        return schema.DelegateCall(index, list(map(self.index, tensors)))

    def index(self, value: Any) -> int:
        """Where a tensor, a list or a plain value is among the method's values."""
        if isinstance(value, np.generic):
            value = value.item()
        key = repr(value)  # which tells 1 from 1.0 and from True
        if key not in self.indices:
            self.schema.values.append(schema.EValue(self._entry(value)))
            self.indices[key] = len(self.schema.values) - 1
        return self.indices[key]

    def _entry(self, value: Any) -> Any:
        if value is None:
            return schema.Null()
        if isinstance(value, list):
            kind = schema.TensorList if isinstance(value[0], Tensor) else schema.IntList
            return kind(list(map(self.index, value)))
        if not isinstance(value, Tensor):
            return LITERALS[type(value)](value)
        if value.dtype == INTEGER:
            return schema.Int(0)
        place = self.places.get(value)
        dynamism = schema.TensorShapeDynamism
        return schema.Tensor(
            scalar_type=schema.ScalarType(SCALAR_TYPES[value.dtype]),
            storage_offset=0,
            sizes=list(value.shape),
            dim_order=list(range(len(value.shape))),
            requires_grad=False,
            layout=0,
            data_buffer_idx=0 if place else 1 + _index_in(self.file.constants, value.name),
            allocation_info=place,
            shape_dynamism=dynamism.DYNAMIC_BOUND if place else dynamism.STATIC,
            extra_tensor_info=None if place else schema.ExtraTensorInfo(0, value.name),
        )
