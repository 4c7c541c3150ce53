"""Templates hold layout. Python decides, and a template only shows or hides what it is given."""

import jinja2
import pytest
from jinja2 import nodes
from support import ROOT

from gptlab.ship import swift
from gptlab.ui import display

TEMPLATES = sorted((ROOT / "gptlab").rglob("*.j2"))
DECIDING = (
    *(nodes.Assign, nodes.AssignBlock, nodes.Compare),
    *(nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod),
)


def decisions_in(source):
    found = jinja2.Environment().parse(source).find_all(DECIDING)
    return [f"line {node.lineno}: {type(node).__name__}" for node in found]


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_template_neither_computes_nor_compares(path):
    assert decisions_in(path.read_text()) == []


def test_a_decision_would_be_found():
    assert len(decisions_in("{% set half = size / 2 %}{{ half > 1 }}")) == 3


@pytest.mark.parametrize("environment", [display.TEMPLATES, swift.TEMPLATES])
@pytest.mark.parametrize("source", ["{{ tokeniser }}", "{% if text.uper %}{% endif %}"])
def test_a_misspelt_name_is_an_error(environment, source):
    with pytest.raises(jinja2.UndefinedError):
        environment.from_string(source).render(text="")
