"""The tokens that a package expects after its prompt, as `studies.html.j2` draws them."""

from typing import NamedTuple

from gptlab.measurement.run import LogitsView, Prediction, Run

SHOWN = 5


class Bar(NamedTuple):
    token: str
    probability: float
    expected: float | None  # PyTorch's probability, if the package was compared with a model
    percent: float  # of the longest bar


class NextToken(NamedTuple):
    run: Run
    view: LogitsView
    last: Prediction
    bars: list[Bar]

    @classmethod
    def of(cls, run: Run | None) -> "NextToken | None":
        if not (run and run.logits):
            return None
        last = run.logits.predictions[-1]
        highest = max(probability for _, probability in last.top) or 1
        bars = []
        for place, (token, probability) in enumerate(last.top[:SHOWN]):
            expected = last.expected[place] if last.expected else None
            bars.append(Bar(token, probability, expected, 100 * probability / highest))
        return cls(run, run.logits, last, bars)
