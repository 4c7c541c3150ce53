"""A verdict in words, once all its numbers are decided."""

from collections.abc import Iterator

from gptlab.files import MB, megabytes
from gptlab.fit import published
from gptlab.fit.budget import usual_name
from gptlab.fit.changes import Change, lowered
from gptlab.fit.classes import TITLES
from gptlab.fit.evidence import Weight
from gptlab.fit.judge import DOES_NOT_FIT, FITS, Fit
from gptlab.fit.steps import Steps
from gptlab.fit.subject import TOKENIZERS, Subject
from gptlab.spec import Request

PHRASES = {
    "shape": "{}",
    "target": "{}",
    "precision": "{} arithmetic",
    "format": "{}",
    "weights": "{} weights",
    "graph": "{} graph",
    "prompt": "“{:.30}”",
    "kv_cache": "KV cache",
    "n_head": "{} heads",
    "n_kv_head": "{} KV heads",
    "n_inner": "MLP width {}",
    "n_positions": "{} positions",
    "vocab_size": "vocabulary {}",
}


def phrase(setting: str, value: object) -> str | None:
    """A setting in words, unless it is off."""
    if value is None or value is False:
        return None
    if setting == "logits":
        return "only the last token's logits" if value == "last" else "every token's logits"
    name = setting.replace("_", " ")
    return PHRASES.get(setting, name if value is True else name + " {}").format(value)


def how(request: Request) -> str:
    """The shape, and each option that is not the default."""
    options = [phrase(name, value) for name, value in request.arguments.items()]
    return ", ".join(filter(None, [str(request.shape or ""), *options]))


def whole(request: Request) -> str:
    return f"{request.model.title} ({how(request)})"


def title(subject: Subject) -> str:
    if subject.request:
        return whole(subject.request)
    return f"{subject.label.model} ({subject.label.shape})"


def span(fit: Fit) -> str:
    low = _figure(fit.low_mb, fit)
    if fit.high_mb is None:
        return f"at least {low} MB"
    high = _figure(fit.high_mb, fit)
    return f"{low} MB" if low == high else f"{low} to {high} MB"


def _figure(mb: float, fit: Fit) -> str:
    """As few digits as show which side of the budget it is on."""
    limit = fit.limit.mb if fit.limit else 0
    for digits in range(0 if mb >= 10 else 1, 7):
        rounded = round(mb, digits)
        if rounded and (rounded > limit) == (mb > limit):
            break
    return f"{rounded:,.{digits}f}"


def answer(fit: Fit) -> str:
    return f"{fit.verdict.capitalize()}: {lowered(need(fit))}" if fit.verdict else need(fit)


def need(fit: Fit) -> str:
    """What the app needs, and what it is allowed, in one sentence."""
    sentence = f"it needs {span(fit)}"
    if fit.high_mb is None:
        may_spike = fit.compute_units and not fit.package_class and not fit.evidence
        spike = ", and flexible shapes have spiked by 200 MB" if may_spike else ""
        sentence += f" (its peak is unknown{spike})"
    if fit.compute_units:
        sentence = f"on {TITLES[fit.compute_units]} {sentence}"
    if fit.budget.app_mb:
        sentence += f", counting {fit.budget.app_mb:,g} MB for your own code"
    if fit.limit:
        limit = f"the limit for {fit.limit.owner}" if fit.limit.owner else "the budget"
        sentence += f"; {limit} is {fit.limit.mb:,g} MB"
    return f"{sentence[0].upper()}{sentence[1:]}."


def next_step(fit: Fit, changes: list[Change], steps: Steps, are_listed: bool = False) -> str:
    """What to do next. If the changes `are_listed` under this sentence, it only leads to them."""
    if not fit.limit:
        name = usual_name(fit.subject.format)
        return f'For a verdict, give a budget: a number of MB, or a name such as "{name}".'
    if fit.subject.recipe and fit.subject.recipe.aborts_on_gpu and not fit.is_on_cpu:
        return (
            "Run it on the CPU alone: "
            "other developers report that such a package aborts on the GPU."
        )
    if fit.verdict == FITS:
        return _after_it_fits(fit)
    if fit.budget.app_mb >= fit.limit.mb:
        return "Your own code takes the whole budget: make it smaller, or raise the budget."
    if changes and changes[0].verdict == FITS:
        return "To make it fit:" if are_listed else f"To make it fit, {lowered(changes[0].label)}."
    if fit.verdict != DOES_NOT_FIT and (doubt := next(_doubts(fit), None)):
        return doubt
    if steps:
        return f"First {lowered(steps[0].label)}: see this verdict's steps for the code."
    measure = f"measure it on {_phone(fit)}"
    if changes and are_listed:
        return (
            f"No change is sure to fit. Choose a smaller model, or try one of these and {measure}:"
        )
    if changes:
        trial = f"{lowered(changes[0].label)}, then {measure}"
        return f"No change is sure to fit: choose a smaller model, or {trial}."
    if fit.verdict != DOES_NOT_FIT:
        return f"Only a device can tell: {measure}, or choose a smaller model."
    if fit.has_readings and max(fit.parts, key=fit.parts.__getitem__) == "runtime":
        return "The device took far more than the model explains: try another shape or processor."
    if fit.parts["activations"] + fit.parts["cache"] > fit.parts["weights"]:
        return "Most of that memory is for its inputs, outputs or KV cache: make those smaller."
    return "The weights take most of the model's memory: choose a smaller model."


def _after_it_fits(fit: Fit) -> str:
    subject = fit.subject
    if subject.has_random_weights:
        return "These weights are random: train a model of this size, and convert it the same way."
    if subject.is_exported:
        action = "Add it to your app"
    elif not subject.request:
        action = "Load it in your app with .cpuOnly" if fit.is_on_cpu else "Add it to your app"
    else:
        action = "Export it" if subject.is_converted else "Convert and export it"
    readings = [each for each in fit.evidence if each.run.source == "reported"]
    if gaps := fit.floors if fit.is_settled else readings:
        return f"{action}, but {lowered(gaps[0].doubt)}"
    if fit.is_settled:
        return f"{action}: a device has confirmed it."
    return f"{action}, then measure it once on {_phone(fit)}."


def _phone(fit: Fit) -> str:
    return "an Android phone" if fit.subject.format.platform == "Android" else "an iPhone"


def _doubts(fit: Fit) -> Iterator[str]:
    """The evidence, and the gaps in it, that keep the high end over the budget."""
    room = fit.room_mb * MB
    for each in fit.evidence:
        may_be_over = each.run.error or each.run.is_lower_bound or each.size > room
        if each.weight and each.doubt and may_be_over:
            yield each.doubt
    yield from (floor.doubt for floor in fit.floors if floor.size > room)


def why(fit: Fit) -> list[str]:
    subject, budget = fit.subject, fit.budget
    found = [*_readings(fit), *([] if fit.is_settled else _rule(fit))]
    found += [each.doubt for each in fit.evidence] + [floor.doubt for floor in fit.floors]
    if nearest := published.nearest(subject, fit.package_class):
        found.append(
            f"The nearest published reading, whose model or settings may differ: {nearest}."
        )
    if budget.app_mb and budget.own_app_mb is None:
        found.append(
            f"Your own code is assumed to take {budget.app_mb:g} MB. "
            "If you have measured it, give that figure as the app's share."
        )
    found.append(TOKENIZERS[subject.tokenizer].sentence)
    return list(dict.fromkeys(filter(None, found)))


def _readings(fit: Fit) -> Iterator[str]:
    """The highest reading of the package, and what is assumed of it."""
    readings = (each for each in fit.evidence if each.weight >= Weight.PARTIAL and each.size)
    if reading := next(readings, None):
        run = reading.run
        yield f"{megabytes(reading.size)} was reported from {run.host or 'a device'}."
        if not run.model or (fit.compute_units and "compute_units" not in run.settings):
            yield (
                "That reading does not say which model it measured, or on which processors. "
                "gptlab assumes that they are the same as here."
            )
        if fit.budget.app_mb:
            yield "If that figure includes your own code, set the app's share to 0."


def _rule(fit: Fit) -> Iterator[str]:
    """Where the two figures come from, when no phone has measured this package in full."""
    need, package_class = fit.subject.need, fit.package_class
    if need.unknown:
        yield f"Its peak is unknown, since the plan leaves out {need.unknown}."
    elif not fit.compute_units:
        yield (
            "The higher figure is planned. It counts the weights twice, because XNNPACK "
            "makes its own copy while the file may stay in memory. Published Android readings "
            "include the whole app, so this rule has only been checked against them, and not "
            "fitted to them."
        )
    elif not (package_class and (readings := published.support(package_class))):
        yield (
            "Its peak is unknown. Flexible shapes have spiked by over 200 MB at load. The only "
            "flexible kind known not to spike runs on the CPU alone, for iOS 18, in fp32, with a "
            "range of up to 256 tokens and a default of up to 16."
        )
    else:
        teams = sorted({each.team for each in readings})
        phones = sum(each.is_from_phone for each in readings)
        whose = f"all by one team, {teams[0]}" if len(teams) == 1 else f"by {len(teams)} teams"
        yield (
            f"The higher figure is planned for {package_class.title}. It covers the readings that "
            f"others reported for such packages: {phones} from iPhones and "
            f"{len(readings) - phones} from Macs, {whose}."
        )
        if fit.is_cpu_recipe:
            yield (
                "The CPU recipe means iOS 18, fp32 arithmetic, and weights that are uncompressed "
                "or in 8-bit blocks. With it, a short range of lengths has caused no spike in "
                "memory. The higher figure counts the activations three times."
            )
            if fit.is_far_larger:
                yield (
                    "This model is over twice as large as any in those readings, so the higher "
                    "figure counts all its weights, expanded to 32 bits."
                )
            else:
                yield "It counts only a part of the weights, as iPhones did in those readings."
    if any(_readings(fit)):  # then the lower figure is that reading
        return
    if fit.is_on_cpu:
        yield (
            "The lower figure leaves out the weights. "
            "Other developers report that the CPU reads them straight from their file."
        )
    elif fit.compute_units:
        yield (
            "The lower figure includes the weights, "
            "because iOS may count them unless the CPU runs the model alone."
        )
