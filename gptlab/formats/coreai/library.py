"""The one import of Apple's library, and the one private call to it. This runs in a worker."""

import os
from typing import Any

# Use the library's own interpreter. On macOS 27 it would use the system's Core AI instead.
os.environ["USE_LOCAL_COREAI"] = "1"
from coreai import authoring, runtime  # noqa: F401

authoring.Value.shape = property(lambda value: value.type.shape)  # as the forward function expects


def make_state(graph: Any, name: str) -> None:
    """Make the last input a state, which the output `name` overwrites. No public call does."""
    op = authoring.Operation._from_mlir(graph._callable.operation)
    *others, last = op["arg_attrs"]
    op["arg_attrs"] = [*others, last | {"MutableBuffers.buffer_mutation": name}]
