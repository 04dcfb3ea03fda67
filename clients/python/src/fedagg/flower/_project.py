"""A Flower app as it lies on disk."""

from __future__ import annotations

import dataclasses
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomllib
from flwr.app import UserConfig
from flwr.serverapp import ServerApp

from .. import Error
from ._run import App


@dataclasses.dataclass(frozen=True)
class Project:
    client_app: App
    server_app: ServerApp | None = None
    run_config: UserConfig = dataclasses.field(default_factory=dict)

    @classmethod
    def load(cls, source: str | Path, *, server_app: bool = True) -> Project:
        """Imports the app in a folder with a pyproject.toml, or one named as "module:attribute".

        The folder, or else the current one, joins sys.path.
        """
        if not Path(source).is_dir():
            if ":" not in str(source):
                raise Error(f"{source} is neither an app's folder nor module:attribute")
            return cls(_import(str(source), Path.cwd()))
        folder = Path(source).resolve()
        settings = _read_settings(folder / "pyproject.toml")
        components = settings["components"]
        wants_server = server_app and "serverapp" in components
        return cls(
            _import(components["clientapp"], folder),
            _import(components["serverapp"], folder) if wants_server else None,
            _flatten(settings.get("config", {})),
        )


def _flatten(table: Mapping[str, Any], prefix: str = "") -> UserConfig:
    """Flower joins the keys of nested tables with dots."""
    flat: UserConfig = {}
    for key, value in table.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {error}") from error
    settings: dict[str, Any] = document.get("tool", {}).get("flwr", {}).get("app", {})
    if "clientapp" not in settings.get("components", {}):
        raise Error(f"{path} names no clientapp under [tool.flwr.app.components]")
    return settings


def _import(reference: str, folder: Path) -> Any:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise Error(f"cannot load {reference}: {error}") from error
