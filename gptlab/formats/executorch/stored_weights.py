"""Match the weights in a `.pte` to the model's. This runs in a worker."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from executorch.exir._serialize._program import PTEFile, deserialize_pte_binary

from gptlab.compress import rounding, schemes
from gptlab.compress.drift import Match, Original
from gptlab.formats import weights
from gptlab.formats.executorch.assembly import plain_name
from gptlab.formats.executorch.replay import Replay
from gptlab.formats.package import Package
from gptlab.models import Model, Part
from gptlab.spec import Request


def match_4_bits(package: Package, request: Request, model: Model) -> Match:
    """Read the codes from the file, since calibrating again may give different ones."""
    file = deserialize_pte_binary(package.path.read_bytes())
    data = {plain_name(key): stored for key, stored in _by_name(file)}
    found = Match(fewest_bits=4, is_calibrated=request.is_calibrated)
    matrices = {}
    for part, original in weights.originals(model).items():
        scheme = schemes.scheme_of(model.decoder, part, request.options)
        if not scheme.kind:
            continue
        try:
            codes, scales = _unpacked(data[f"{part}_weight"], data[f"{part}_weight_scales"], scheme)
        except (KeyError, ValueError):
            found.wrong.append(str(part))
            continue
        rounded = rounding.Rounded(codes, scales, rounding.vectors_of(original.values, scheme))
        found.add(str(part), rounded.packed(), original)
        matrices[part] = rounding.Rounded(codes, scales, {}).packed()
    found.replay = partial(Replay, file, model, matrices)
    return found


def _by_name(file: PTEFile) -> Iterator[tuple[str, bytes]]:
    """The kernels' constants, and XNNPACK's matrices."""
    for value in file.program.execution_plan[0].values:
        if info := getattr(value.val, "extra_tensor_info", None):
            constant = file.program.constant_buffer[value.val.data_buffer_idx]
            yield info.fully_qualified_name, constant.storage
    for name, entry in file.named_data.pte_data.items():
        yield name, file.named_data.buffers[entry.buffer_index]


def _unpacked(
    codes: bytes, scales: bytes, scheme: schemes.Scheme
) -> tuple[torch.Tensor, torch.Tensor]:
    rows, columns = scheme.shape
    pairs = np.frombuffer(codes, np.int8, rows * columns // 2)  # padding may follow
    nibbles = np.stack([pairs, pairs >> 4], -1).reshape(rows, columns) & 15
    bits = np.frombuffer(scales, np.int16, rows * columns // schemes.BLOCK).reshape(rows, -1)
    return torch.from_numpy(nibbles - 8), torch.tensor(bits).view(torch.bfloat16).float()


def match_traced(model: Model) -> Match:
    """Match a traced int8 package, as earlier releases wrote them.

    They rounded each large tensor but the positions, and centred only a tied embedding.
    """

    def scheme(part: Part, original: Original) -> schemes.Scheme:
        is_rounded = original.tensor.numel() >= schemes.SMALLEST and part.role != "positions"
        is_tied = part.role == "embedding" and model.decoder.tied_head
        return schemes.Scheme("int8" if is_rounded else None, original.values.shape, is_tied)

    return weights.rounded_again(model, scheme)
