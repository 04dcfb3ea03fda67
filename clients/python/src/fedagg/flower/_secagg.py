"""Takes the SecAgg mods out of a ClientApp, since fedagg's own protocol runs in their place.

Flower has no call for this. It wraps each handler in one closure for each mod, and those are unwrapped here.
If a later Flower does that differently, the mod stays, fails before the app trains, and nothing is sent.
"""

from __future__ import annotations

import copy
import inspect
from typing import Any

from flwr.client.mod import make_ffn, secagg_mod, secaggplus_mod
from flwr.clientapp import ClientApp

_SECAGG_MODS = (secagg_mod, secaggplus_mod)


def _unwrap(handler: Any) -> tuple[Any, list[Any]]:
    """The innermost handler, and its mods from the outside in."""
    mods = []
    while inspect.isfunction(handler) and handler.__module__ == make_ffn.__module__:
        cells = inspect.getclosurevars(handler).nonlocals
        if not cells.keys() >= {"_mod", "_ffn"}:
            break
        mods.append(cells["_mod"])
        handler = cells["_ffn"]
    return handler, mods


def _stripped(handler: Any) -> Any:
    inner, mods = _unwrap(handler)
    return make_ffn(inner, [mod for mod in mods if mod not in _SECAGG_MODS])


def has_secagg_mod(app: object) -> bool:
    handlers = [getattr(app, "_call", None), *getattr(app, "_registered_funcs", {}).values()]
    return any(mod in _SECAGG_MODS for handler in handlers for mod in _unwrap(handler)[1])


def without_secagg_mods(app: ClientApp) -> ClientApp:
    """A copy, so the app itself still masks under Flower."""
    app = copy.copy(app)
    app._call = _stripped(app._call)
    app._registered_funcs = {name: _stripped(handler) for name, handler in app._registered_funcs.items()}
    return app
