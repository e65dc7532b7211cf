"""Takes the call out of a statement, so that its arguments can be evaluated apart from it."""

import ast
import copy
from collections.abc import Callable

from jaxmagic._src.measure.program.callees import Call, Evaluator, NotACall
from jaxmagic._src.measure.statement import Statement

_HOOK = "__jaxmagic_call__"
_WAIT = "block_until_ready"


def _expression(statement: Statement) -> ast.expr:
    body = statement.tree.body
    if len(body) != 1:
        raise NotACall("the line form takes one call; the cell form takes any code")
    kinds = (ast.Expr, ast.Assign, ast.AnnAssign, ast.AugAssign)
    if not isinstance(body[0], kinds) or body[0].value is None:
        raise NotACall("this is no call; the cell form takes any code")
    return body[0].value


def _inner_call(node: ast.expr) -> ast.Call | None:
    """The call in `f(x)`, `f(x)[0]`, `f(x).block_until_ready()` or `block_until_ready(f(x))`."""
    if isinstance(node, ast.Subscript):
        return _inner_call(node.value)
    if not isinstance(node, ast.Call):
        return None
    if _WAIT in (getattr(node.func, "attr", None), getattr(node.func, "id", None)):
        awaited = node.args[0] if node.args else getattr(node.func, "value", node.func)
        return _inner_call(awaited)
    return node


def _is_reference(node: ast.expr) -> bool:
    if isinstance(node, ast.Attribute | ast.Subscript):
        return _is_reference(node.value)
    return isinstance(node, ast.Name)


def evaluator(statement: Statement) -> Evaluator:
    """A function that evaluates the callee and the arguments, and gives them to its argument.

    That happens inside the statement's own frame, so errors and programs name the user's line. For
    a bare name, such as that of a `Lowered`, the function returns its value.
    """
    node = _expression(statement)
    call = _inner_call(node)
    if call is not None:
        node = copy.copy(call)
        node.func = ast.copy_location(ast.Name(_HOOK, ast.Load()), call.func)
        node.args = [call.func, *call.args]
    elif not _is_reference(node):
        raise NotACall("this is no call; to trace an expression, write `(lambda x: x + 1)(x)`")
    code = statement.compile(ast.Expression(node))

    def evaluate(handle: Callable[[Call], object]) -> object:
        __tracebackhide__ = True

        def hook(function: object, /, *args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            return handle(Call(function, args, kwargs))

        return eval(code, statement.namespace, {_HOOK: hook})

    return evaluate
