"""Loading and unloading the extension. Neither imports JAX."""

import pkgutil
import tokenize
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError
from IPython.core.magic import needs_local_scope, no_var_expand

from jaxmagic._src.api import runs
from jaxmagic._src.magics import commands, interrupts
from jaxmagic._src.magics.magic import Magic
from jaxmagic._src.measure import recorder, sources
from jaxmagic._src.model.errors import Error


def magic_classes() -> list[type[Magic]]:
    """Every magic that `commands` defines."""
    modules = (
        import_module(f"{commands.__name__}.{found.name}")
        for found in pkgutil.iter_modules(commands.__path__)
    )
    return [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Magic)
        and value.__module__ == module.__name__
        and "name" in vars(value)
    ]


def _passed_user_code(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(sources.is_user_file(frame.f_code.co_filename) for frame, _ in frames)


def _silenced(text: str) -> bool:
    """Whether a final `;` hides the value. A pasted table or a path need not be Python."""
    try:
        return bool(DisplayHook.semicolon_at_end_of_expression(text))
    except (SyntaxError, tokenize.TokenError):
        return False


def _entry_point(defaults: Magic) -> Callable[..., object]:
    """The function that IPython calls. `defaults` is the instance that `%config` changes."""

    def magic(line: str, body: str | None = None, local_ns: dict[str, Any] | None = None) -> object:
        __tracebackhide__ = True
        call = type(defaults)(parent=defaults.parent)
        for name in defaults.trait_names(config=True):
            setattr(call, name, getattr(defaults, name))
        try:
            with interrupts.kept_out_of_cleanup():
                value = call.invoke(line, body, local_ns)
        except BaseException as error:
            if isinstance(error, Error) and not _passed_user_code(error):
                raise UsageError(str(error)) from None
            # A syntax error in the magic's code has no frame of the user's, and needs none.
            unparsed = isinstance(error, SyntaxError) and not _passed_user_code(error)
            error.__traceback__ = (
                None if unparsed else sources.without_our_frames(error.__traceback__)
            )
            raise
        return None if _silenced(line if body is None else body) else value

    magic.__name__ = magic.__qualname__ = defaults.name
    magic.__doc__ = defaults.help_text()
    marked: Callable[..., object] = needs_local_scope(no_var_expand(magic))
    return marked


def load(shell: Any) -> None:
    for magic_class in magic_classes():
        defaults = magic_class(parent=shell)
        shell.configurables.append(defaults)
        shell.register_magic_function(_entry_point(defaults), defaults.forms, defaults.name)
    recorder.arm()


def unload(shell: Any) -> None:
    for defaults in [c for c in shell.configurables if isinstance(c, Magic)]:
        defaults.unload(shell)
        shell.configurables.remove(defaults)
        for table in shell.magics_manager.magics.values():
            table.pop(defaults.name, None)
        vars(shell.magics_manager.user_magics).pop(defaults.name, None)
    recorder.disarm()
    runs.forget()
