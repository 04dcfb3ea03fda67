"""Tells from its source whether a strategy's own `start` only adds logging or saving to Flower's loop.

The method is not run to find out, because it may write checkpoints or report to a tracking service.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

# For each call of the usual loop: the position and name of an argument, and where its value may come from.
_ARRAYS = (1, "arrays", {"initial_arrays", "aggregate_train()"})
_USUAL_ARGUMENTS = {
    "configure_train": [_ARRAYS, (2, "config", {"train_config", "ConfigRecord()"})],
    "configure_evaluate": [_ARRAYS, (2, "config", {"evaluate_config", "ConfigRecord()"})],
    "aggregate_train": [(1, "replies", {"send_and_receive()"})],
}
_CHANGING_METHODS = {"update", "pop", "clear", "setdefault", "append", "extend", "remove"}
_OTHER = "something else"


def is_usual_loop(start: Callable[..., Any]) -> bool:
    """Whether the model, the configs and the replies pass from call to call unchanged, in every round."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(start)))))
    except (OSError, SyntaxError, TypeError):
        return False
    calls = [node for node in nodes if isinstance(node, ast.Call) and _callee(node) in _USUAL_ARGUMENTS]
    if not {"configure_train", "aggregate_train"} <= set(map(_callee, calls)) or _ends_early(nodes):
        return False
    return all(
        _sources(_argument(call, position, keyword), nodes, set()) <= allowed
        for call in calls
        for position, keyword, allowed in _USUAL_ARGUMENTS[_callee(call)]
    )


def _ends_early(nodes: list[ast.AST]) -> bool:
    loops = (node for node in nodes if isinstance(node, ast.For | ast.While))
    return any(isinstance(node, ast.Break | ast.Return) for loop in loops for node in ast.walk(loop))


def _callee(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _argument(call: ast.Call, position: int, keyword: str) -> ast.AST | None:
    if position < len(call.args):
        return call.args[position]
    return next((given.value for given in call.keywords if given.arg == keyword), None)


def _sources(value: ast.AST | None, nodes: list[ast.AST], seen: set[str]) -> set[str]:
    """The parameters and the calls from which an expression can get its value."""
    match value:
        case ast.Call(func=ast.Name(id="list"), args=[inner]):
            parts: list[ast.expr] = [inner]
        case ast.Call() if _callee(value) != "ConfigRecord" or not (value.args or value.keywords):
            return {f"{_callee(value)}()"}
        case ast.IfExp():
            parts = [value.body, value.orelse]
        case ast.BoolOp():
            parts = value.values
        case ast.Name() if value.id in seen:
            return set()
        case ast.Name():
            seen.add(value.id)
            return set().union(*(_effect(node, value.id, nodes, seen) for node in nodes))
        case _:
            return {_OTHER}
    return set().union(*(_sources(part, nodes, seen) for part in parts))


def _effect(node: ast.AST, name: str, nodes: list[ast.AST], seen: set[str]) -> set[str]:
    """The sources that one piece of the method adds to the variable `name`."""
    match node:
        case ast.arg() if node.arg == name:
            return {name}
        case ast.Assign() if any(_binds(target, name) for target in node.targets):
            return _sources(node.value, nodes, seen)
        case ast.AnnAssign() | ast.NamedExpr() if _binds(node.target, name):
            return _sources(node.value, nodes, seen)
        case ast.AugAssign() | ast.For() if _binds(node.target, name):
            return {_OTHER}
        case ast.Subscript(ctx=ast.Store() | ast.Del()) if _binds(node.value, name):
            return {_OTHER}
        case ast.Attribute() if node.attr in _CHANGING_METHODS and _binds(node.value, name):
            return {_OTHER}
    return set()


def _binds(target: ast.AST, name: str) -> bool:
    if isinstance(target, ast.Tuple):
        return any(_binds(element, name) for element in target.elts)
    return isinstance(target, ast.Name) and target.id == name
