"""Hard limits: a family's, and those that a user states in `where`."""

import ast
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from .errors import InputError, require_type, unknown
from .spellings import squeezed

MAX_WHERE_CHARACTERS = 2000
_FUNCTIONS = {"min": min, "max": max, "abs": abs, "ceil": math.ceil, "floor": math.floor}
_SYNTAX = (
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Constant),
    *(ast.Tuple, ast.List, ast.boolop, ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)


class Check(NamedTuple):
    """One limit on one config: its `name`, whether the config `passed`, and the `need` and the `limit` in words."""

    name: str
    passed: bool
    need: str
    limit: str

    def __str__(self) -> str:
        return f"{self.name}: needs {self.need}; the limit is {self.limit}"


class Where:
    """A condition in Python's syntax. simpleeval walks its tree, so that a model's file never runs code."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_WHERE_CHARACTERS:
            raise InputError(f"where is over the limit of {MAX_WHERE_CHARACTERS:,} characters")
        try:
            self.text, self._tree = text, ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InputError(f"where {text!r} is no expression: write it like 'split_k == 1 and k > 64'") from None
        nodes = list(ast.walk(self._tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        if not all(isinstance(node, _SYNTAX) for node in nodes) or {*map(ast.unparse, called)} - _FUNCTIONS.keys():
            raise InputError(f"where {text!r} may use only arithmetic, comparisons, and {', '.join(_FUNCTIONS)}")
        self.names = sorted({node.id for node in nodes if isinstance(node, ast.Name) and node not in called})

    def reads(self, keys: Collection[str]) -> dict[str, str]:
        """Those of its names that stand for one of the keys. Case and punctuation count only where they must."""
        by_word = {squeezed(key): key for key in keys}
        return {
            name: name if name in keys else by_word[squeezed(name)] for name in self.names if squeezed(name) in by_word
        }

    def test(self, of_problem: Mapping[str, Any], defaults: Mapping[str, Any]) -> Callable[[Mapping[str, Any]], bool]:
        """For the configs of one problem. One that lacks a value which the condition needs does not pass."""
        from simpleeval import EvalWithCompoundTypes, InvalidExpression

        keys = self.reads([*of_problem, *defaults])
        if strangers := [name for name in self.names if name not in keys]:
            raise unknown("name in where", strangers[0], {*defaults, *of_problem})
        evaluator, fixed = EvalWithCompoundTypes(functions=dict(_FUNCTIONS)), {**of_problem, **defaults}

        def holds(config: Mapping[str, Any]) -> bool:
            evaluator.names = {name: config.get(key, fixed[key]) for name, key in keys.items()}
            try:
                result = evaluator.eval(self.text, self._tree)
            except ZeroDivisionError:
                return False
            except (InvalidExpression, TypeError, ValueError, ArithmeticError, RecursionError) as error:
                if None in evaluator.names.values():
                    return False
                raise InputError(f"where {self.text!r} fails on {evaluator.names}: {error}") from None
            if result not in (True, False, None):
                raise InputError(f"where {self.text!r} gives {result!r:.40}, and not true or false")
            return bool(result)

        return holds

    def check(self, of_problem: Mapping[str, Any], defaults: Mapping[str, Any], config: Mapping[str, Any]) -> Check:
        values = {**of_problem, **defaults, **config}
        passed = self.test(of_problem, defaults)(config)
        return Check(
            "where", passed, ", ".join(f"{key}={values[key]}" for key in self.reads(values).values()), self.text
        )


_parsed = lru_cache(maxsize=64)(Where)


def all_of(conditions: Iterable[str | None]) -> Where | None:
    texts = [text for text in dict.fromkeys(conditions) if text is not None and text != ""]
    for text in texts:
        require_type("where", text, str, "text")
    if len(texts) > 1:  # each is parsed alone first, so that none can close the other's bracket
        texts = [" and ".join(f"({ast.unparse(_parsed(text)._tree)})" for text in texts)]
    return _parsed(texts[0]) if texts else None
