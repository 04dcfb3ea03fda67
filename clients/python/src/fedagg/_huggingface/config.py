"""Removes from a configuration file what must not travel: settings that make a library load code, local
paths, and access tokens. The daemon's core/files/hf/config.c has the same rules."""

import json
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

_Rules: TypeAlias = dict[str, Callable[[object], bool]]  # for each pattern of keys, the values to drop


def _always(_: object) -> bool:
    return True


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_local_path(value: object) -> bool:
    """A name on the Hub has one slash at most."""
    return isinstance(value, str) and (value.count("/") > 1 or re.search(r"^[/.~]|[\\:]", value) is not None)


def _may_name_kernel(value: object) -> bool:
    return not isinstance(value, str) or "/" in value


def _is_foreign_module(value: object) -> bool:
    return isinstance(value, str) and value != "megatron.core" and not value.startswith("transformers.")


_CODE: _Rules = {
    **dict.fromkeys(("auto_map", "custom_pipelines"), _always),
    **dict.fromkeys(("parent_library", "megatron_core"), _is_foreign_module),
}
_RULES: _Rules = {
    **_CODE,
    **dict.fromkeys(("*attn_implementation*", "*experts_implementation*"), _may_name_kernel),
    **dict.fromkeys(("trust_remote_code", "transformers_weights", "_name_or_path", "name_or_path"), _always),
    **dict.fromkeys(("token", "hf_token", "*auth_token", "*access_token", "*api_key"), _is_text),
    **dict.fromkeys(("*_path", "*_dir", "*_file"), _is_local_path),
}


def clean(text: str) -> tuple[str, bool]:
    """The rest of the JSON text, and whether code was named. Raises ValueError unless it is an object."""
    dropped: set[str] = set()

    def keeps(key: str, value: object) -> bool:
        pattern = next((pattern for pattern in _RULES if fnmatchcase(key, pattern)), None)
        if pattern and _RULES[pattern](value):
            dropped.add(pattern)
            return False
        return True

    try:
        settings: Any = json.loads(text, object_pairs_hook=lambda pairs: dict(p for p in pairs if keeps(*p)))
        if not isinstance(settings, dict):
            raise ValueError("it is not a JSON object")
        return json.dumps(settings, indent=2) + "\n" if dropped else text, not dropped.isdisjoint(_CODE)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
