"""Whether a package fits a budget, and what to change if it does not.

Data passes through once. A `Subject` falls in a class (`classes`, which answers to `published`).
The class and any `evidence` give a range and a verdict (`judge`). Then come `changes` or `steps`,
and last the `words`. `check` and `advice` are the two ways in.
"""
