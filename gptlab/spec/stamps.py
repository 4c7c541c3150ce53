"""What gptlab writes into its files, so that a copy still knows its request and its layout.

These classes are file formats: a new field must have a default.
"""

import json
from dataclasses import fields, replace
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from gptlab.errors import GptlabError
from gptlab.models import GPT2, Checkpoint, Settings
from gptlab.spec import shapes
from gptlab.spec.inputs import InputSpec
from gptlab.spec.layout import Convention, Layout
from gptlab.spec.request import OPTIONS, Module, Options, Request

KEY = "gptlab"
VERSION = 2
DAMAGE = (msgspec.DecodeError, ValueError, RecursionError, GptlabError)


class Stamp(Struct):
    version: int
    request: Request
    convention: Convention | None = None  # which the earlier releases did not write


class FirstStamp(Struct):
    """Version 1 had no number."""

    model: str
    settings: Settings
    context: int


class SavedInput(Struct):
    name: str
    shape: list[int | str | None] | None  # a flexible size is saved as it prints: "range 1-64"
    dtype: str


class Header(Struct):
    """A stamp for the formats that cannot declare their own inputs and outputs."""

    functions: Annotated[dict[str, list[SavedInput]], msgspec.Meta(min_length=1)]
    outputs: list[str]
    stamp: dict[str, Any]
    vocab_size: int | None


def convention_of(layout: Convention) -> dict[str, Any]:
    return {field.name: getattr(layout, field.name) for field in fields(Convention)}


def read(text: str | dict[str, Any], declared: Layout) -> Stamp | None:
    """Read a stamp of any version, given as JSON or already decoded."""
    if not text:
        return None
    try:
        saved = msgspec.convert(json.loads(text), dict) if isinstance(text, str) else text
        version = msgspec.convert(saved.get("version", 1), int)
        if version == 1:
            return Stamp(VERSION, _migrated(msgspec.convert(saved, FirstStamp), declared))
        if version == VERSION:
            return msgspec.convert(saved, Stamp)
    except DAMAGE:
        raise GptlabError("The file's gptlab metadata is damaged: convert it again.") from None
    raise GptlabError(f"A newer gptlab made this file (stamp version {version}): upgrade gptlab.")


def write(request: Request, layout: Layout) -> dict[str, Any]:
    convention = Convention(**convention_of(layout)) if layout.is_known else None
    return msgspec.to_builtins(Stamp(VERSION, request.without_private_parts(), convention))


def write_header(request: Request, layout: Layout) -> str:
    def saved(spec: InputSpec) -> SavedInput:
        sizes = [str(size) if isinstance(size, shapes.Shape) else size for size in spec.shape or ()]
        return SavedInput(spec.name, None if spec.shape is None else sizes, spec.dtype)

    functions = {name: list(map(saved, inputs)) for name, inputs in layout.functions.items()}
    header = Header(functions, list(layout.outputs), write(request, layout), layout.vocab_size)
    return msgspec.json.encode(header).decode()


def read_header(text: bytes) -> tuple[Layout, Stamp | None]:
    """Read what `write_header` wrote. Raise `ValueError` if it is damaged."""

    def restored(saved: SavedInput) -> InputSpec:
        # A size that cannot be parsed stays a string, which `InputSpec` refuses.
        sizes: Any = saved.shape and [
            (shapes.parse(size) or size) if isinstance(size, str) else size for size in saved.shape
        ]
        return InputSpec(saved.name, sizes, saved.dtype)

    try:
        header = msgspec.json.decode(text, type=Header)
        functions = {name: tuple(map(restored, saved)) for name, saved in header.functions.items()}
    except DAMAGE as error:
        raise ValueError(error) from None
    declared = Layout.inferred(functions, header.outputs, header.vocab_size)
    return declared, read(header.stamp, declared)


def with_convention(declared: Layout, convention: Convention) -> Layout:
    """Add the stamp's convention to a layout, unless its input or output has been renamed."""
    names = {*(spec.name for spec in declared.inputs), *declared.outputs}
    if convention.is_known and {convention.tokens, convention.logits} <= names:
        return replace(declared, **convention_of(convention))
    return declared


def first_version_request(
    name: str, shape: shapes.AnyShape | None, settings: Settings
) -> Request | None:
    """The request behind the name and settings that version 1 kept, if they are a GPT-2's."""
    sizes = {key: value for key, value in settings.items() if key in GPT2.__struct_fields__}
    if not sizes or not shape:
        return None
    model = msgspec.convert(sizes, GPT2)
    if name != str(model):
        model = model.replace(checkpoint=Checkpoint(name))
    request = Request(model, shape, _options(settings))
    # Version 1 traced every graph that has a target.
    return request.with_options(graph="traced") if request.options.target else request


def _migrated(old: FirstStamp, declared: Layout) -> Request:
    shape = shapes.Static(old.context) if old.context else declared.shape
    request = first_version_request(old.model, shape, old.settings)
    return request or Request(Module(old.model, declared.inputs), None, _options(old.settings))


def _options(settings: Settings) -> Options:
    return msgspec.convert({key: settings[key] for key in OPTIONS if key in settings}, Options)
