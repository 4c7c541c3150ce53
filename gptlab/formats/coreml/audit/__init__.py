"""The audit: what in a Core ML package costs memory, or is likely to cause trouble on a phone.

A rule is a function that yields a message for each case that it finds. Its decorator gives the
finding's code, its remedy and its source. `rules.py` lists them all.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gptlab.errors import Finding, Findings
from gptlab.graph import Function, Program

Messages = Iterator[str]


class Remedy(NamedTuple):
    """What to do depends on who made the package."""

    usual: str
    for_model: str = ""  # if `gl.convert` made it from a language model
    for_module: str = ""  # if `gl.convert` made it from the user's own module

    def for_package(self, program: Program) -> str:
        if not program.request:
            return self.usual
        special = self.for_model if program.request.is_language_model else self.for_module
        return special or self.usual


class Rule(NamedTuple):
    code: str
    find: Callable[[Program], Messages]
    remedy: Remedy
    source: str


class Rules(list[Rule]):
    @property
    def codes(self) -> list[str]:
        return sorted({rule.code for rule in self})

    def of_package(self, code: str, remedy: Remedy) -> Callable:
        """A decorator, for a rule that takes the whole program."""

        def add(find: Callable[[Program], Messages]) -> Callable:
            self.append(Rule(code, find, remedy, source=""))
            return find

        return add

    def of_function(self, code: str, remedy: Remedy, source: str = "") -> Callable:
        """A decorator, for a rule that takes each of the program's functions in turn."""

        def add(find: Callable[[Function], Messages]) -> Callable:
            def in_any_function(program: Program) -> Messages:
                for function in program.functions.values():
                    yield from find(function)

            self.append(Rule(code, in_any_function, remedy, source))
            return find

        return add

    def apply(self, program: Program) -> Findings:
        """Each code is reported once, for its first case."""
        found: dict[str, Finding] = {}
        for code, find, remedy, source in self:
            if code not in found and (message := next(find(program), None)):
                found[code] = Finding(code, message, remedy.for_package(program), source)
        return Findings(found.values())
