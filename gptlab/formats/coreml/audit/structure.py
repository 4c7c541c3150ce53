"""The audit's rules about a package's inputs, outputs and states."""

from gptlab.errors import GptlabError
from gptlab.files import megabytes
from gptlab.formats.coreml.audit import Messages, Remedy, Rules
from gptlab.formats.coreml.planner import infer
from gptlab.graph import Function, Program, Shapes, Var, count_bytes, liveness
from gptlab.spec import UNBOUNDED_LENGTH, InputSpec, describe, largest_shapes

SIZING = ("shape", "reps", "begin", "end", "size", "pad")  # parameters that set a result's shape
MANY_CLASSES = 1000
GUIDE = "apple.github.io/coremltools/docs-guides/source"

FIX_THE_SHAPES = Remedy(
    "Give ct.convert fixed shapes, and pad shorter inputs. From iOS 18, "
    "ct.utils.materialize_dynamic_shape_mlmodel makes a function for each of several shapes.",
    for_model=(
        'Convert with Static(n) and logits="last", or with Buckets: both take any shorter prompt.'
    ),
    for_module="Give each InputSpec fixed sizes, and pad shorter inputs.",
)
NEWER_TARGET = 'Convert with target="iOS16" or later, which can return fp16.'
RETURN_FP16 = "Have the module return it as fp16."

# Where two rules share a code, only the first that finds a case is reported. So the narrower rule
# comes first, with its own remedy.
RULES = Rules()


@RULES.of_function("flexible-shape", FIX_THE_SHAPES, f"{GUIDE}/flexible-inputs.html")
def flexible_inputs(function: Function) -> Messages:
    if flexible := _flexible(function):
        defaults = " and ".join(str(list(function.default_shapes[spec.name])) for spec in flexible)
        try:
            steps, _ = liveness(function, infer(function, function.default_shapes))
            peak = max((step.live_bytes for step in steps), default=0)
            cost = f"At that shape, the graph needs {megabytes(peak)} of activations (planned)."
        except GptlabError:
            cost = "That shape could not be planned."
        yield (
            f"The input {describe(flexible)} is flexible, "
            f"and Core ML allocates memory in advance for its default shape, {defaults}. {cost}"
        )


@RULES.of_function(
    "empty-default-shape", Remedy("Give the range a lower bound above 0, or a default above 0.")
)
def empty_defaults(function: Function) -> Messages:
    for name, shape in function.default_shapes.items():
        if 0 in shape:
            yield f"The default shape of {name} is {list(shape)}, which has no elements."


@RULES.of_package(
    "flexible-function",
    Remedy('Give materialize_dynamic_shape_mlmodel a "main" entry, which replaces that function.'),
)
def flexible_functions(program: Program) -> Messages:
    count = len(program.functions)
    for name, function in program.functions.items():
        if count > 1 and _flexible(function):
            yield f"The package has {count} functions, and {name} is still flexible."


@RULES.of_function(
    "state-with-range",
    Remedy("Make every input fixed, or give every input a range."),
    "github.com/apple/coremltools/issues/2548",
)
def states_with_ranges(function: Function) -> Messages:
    flexible = _flexible(function)
    ranged = [spec.name for spec in flexible if not spec.enumerated]
    fixed = [spec.name for spec in function.inputs if spec not in flexible]
    if function.states and ranged and fixed:
        yield (
            f"The package has a state, the range input {ranged[0]} and the fixed input "
            f"{fixed[0]}. Other developers report that Core ML aborts when it loads such a "
            "package, with EnumeratedWithRangeInputsException."
        )


@RULES.of_function("runtime-shapes", FIX_THE_SHAPES, f"{GUIDE}/faqs.html")
def computed_shapes_of_flexible_inputs(function: Function) -> Messages:
    if _flexible(function):
        yield from computed_shapes(function)


@RULES.of_function(
    "runtime-shapes",
    Remedy("Work those shapes out in Python, before converting."),
    f"{GUIDE}/faqs.html",
)
def computed_shapes(function: Function) -> Messages:
    computed = []
    for op in function.ops:
        sizes = {name for parameter in SIZING for name in op.inputs.get(parameter, ())}
        if any(var.fixed is None for var in op.outputs) and not sizes <= function.constants.keys():
            computed.append(op)
    if computed:
        types = ", ".join(sorted({op.type for op in computed}))
        yield (
            f"Shapes are computed at run time for {len(computed)} of the package's ops ({types}), "
            f"first at {computed[0].name}. Such ops can keep a model off the Neural Engine."
        )


@RULES.of_function(
    "all-logits",
    Remedy(
        "Take a position as an input, and pick that row before the last layer.",
        for_model='Convert with logits="last".',
    ),
)
def all_logits(function: Function) -> Messages:
    inputs = largest_shapes(function.inputs, UNBOUNDED_LENGTH)[0]
    lengths = [inputs[spec.name][-1:] for spec in function.inputs if spec.dtype.startswith("int")]
    shapes = _largest_shapes(function)
    lookups = function.ops_of("gather")  # the first is taken to be the token embedding
    embedded = (lookups and lookups[0].outputs[0].shape) or (0,)
    # Logits are wider than the embedding. Hidden states, which look similar, are not.
    least_classes = max(MANY_CLASSES, (embedded[-1] or 0) + 1)
    for var in (var for op in function.ops for var in op.outputs if var.name in function.outputs):
        shape = shapes[var.name]
        is_per_token = len(shape) > 1 and shape[-2] > 1 and (shape[-2],) in lengths
        if is_per_token and ("logit" in var.name.lower() or shape[-1] >= least_classes):
            yield (
                f"{var.name} holds logits for all {shape[-2]} "
                f"positions{_planned_size(var, shape)}. Generating text needs only the last one's."
            )


@RULES.of_function(
    "fp32-output",
    Remedy(
        "Give ct.convert a target of iOS16 or later, "
        "and outputs=[ct.TensorType(dtype=np.float16)].",
        NEWER_TARGET,
        NEWER_TARGET,
    ),
)
def fp32_copies_on_ios15(function: Function) -> Messages:
    if function.opset <= 15:
        yield from fp32_copies(function)


@RULES.of_function(
    "fp32-output",
    Remedy("Give ct.convert outputs=[ct.TensorType(dtype=np.float16)].", RETURN_FP16, RETURN_FP16),
)
def fp32_copies(function: Function) -> Messages:
    for op in function.ops_of("cast"):
        (var,) = op.outputs
        is_widening = function.operand(op, "x").dtype == "float16" and var.dtype == "float32"
        if op.name in function.outputs and is_widening:
            size = _planned_size(var, _largest_shapes(function)[var.name])
            yield f"{var.name} is an fp32 copy{size} of an fp16 result. Both are in memory at once."


@RULES.of_function(
    "unwritten-state",
    Remedy("Assign to a slice of the buffer, as in self.k[:] = new. Tracing loses self.k = new."),
)
def unwritten_states(function: Function) -> Messages:
    written = {function.operand(op, "input").name for op in function.ops_of("write_state")}
    if unwritten := [state.name for state in function.states if state.name not in written]:
        yield f"The state {', '.join(unwritten)} is never written, so it stays all zeros."


def _flexible(function: Function) -> list[InputSpec]:
    return [spec for spec in function.inputs if spec.flexible or spec.unbounded]


def _largest_shapes(function: Function) -> Shapes:
    try:
        return infer(function, largest_shapes(function.inputs, UNBOUNDED_LENGTH)[0])
    except GptlabError:  # then only the shapes that the file declares can be judged
        return {name: var.fixed or () for name, var in function.variables.items()}


def _planned_size(var: Var, shape: tuple[int, ...]) -> str:
    return f" ({megabytes(count_bytes(var.dtype, shape))}, planned)" if shape else ""
