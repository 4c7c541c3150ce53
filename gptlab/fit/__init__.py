"""Whether a package fits a budget, and what to change if it does not.

Data passes through once. A `Subject` falls in a class (`classes`, which answers to `published`).
The class and any `evidence` give a range and a verdict (`judge`). Then come `changes` or `steps`,
and last the `words`. `check` and `advice` are the two ways in.
"""

from gptlab.fit.budget import LIMITS, NAMES, Budget
from gptlab.fit.changes import Change
from gptlab.fit.check import Verdict, explain
from gptlab.fit.classes import CPU, TITLES
from gptlab.fit.evidence import Weight, on_core_ml
from gptlab.fit.subject import Subject
from gptlab.fit.words import phrase
