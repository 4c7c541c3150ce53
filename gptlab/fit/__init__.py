"""Whether a package fits a budget, and what to change if it does not."""

from gptlab.fit.advice import ADVISED, Advice, advise
from gptlab.fit.bounds import find_bounds
from gptlab.fit.budget import Budget
from gptlab.fit.check import FITS, Verdict, judge, runs_in
from gptlab.fit.evidence import gather
from gptlab.fit.subject import Subject
