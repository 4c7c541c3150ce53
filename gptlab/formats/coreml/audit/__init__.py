"""What in a package costs memory or invites trouble. `rules.toml` is the table of rules."""

import pkgutil
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from gptlab.errors import Finding, Findings
from gptlab.files import read_table
from gptlab.graph import Program

Cases = Iterator[Any]  # each case is the value, or the tuple of values, for a message's fields


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A row of `rules.toml`, whose opening comment explains the fields."""

    code: str
    message: str
    remedy: str
    model_remedy: str = ""
    module_remedy: str = ""
    source: str = ""
    ops: tuple[str, ...] = ()
    find: str = ""
    whole_package: bool = False
    matters: bool = False

    def cases(self, program: Program) -> Cases:
        functions = program.functions.values()
        if self.ops:
            ops = (op for function in functions for op in function.run_time_ops)
            return (op.name for op in ops if op.type in self.ops)
        find = pkgutil.resolve_name(f"{__name__}.{self.find}")  # late, since some import torch
        if self.whole_package:
            return find(program)
        return (case for function in functions for case in find(function))

    def finding(self, case: Any, program: Program) -> Finding:
        values = case if isinstance(case, tuple) else (case,)
        remedy = ""
        if request := program.request:
            remedy = self.model_remedy if request.is_language_model else self.module_remedy
        source = _TABLE["sources"][self.source] if self.source else ""
        return Finding(self.code, self.message.format(*values), remedy or self.remedy, source)


_TABLE = read_table("formats/coreml/audit/rules.toml")
RULES = msgspec.convert(_TABLE["rule"], tuple[Rule, ...])
CODES = tuple(dict.fromkeys(rule.code for rule in RULES))


def audit_program(program: Program, rules: Iterable[Rule] = RULES) -> Findings:
    """Report each kind of fault once, for the first function that has it."""
    found: dict[str, Finding] = {}
    for rule in rules:
        if rule.code not in found and (case := next(rule.cases(program), None)) is not None:
            found[rule.code] = rule.finding(case, program)
    return Findings(found.values())
