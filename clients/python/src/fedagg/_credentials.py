"""The file that `fedagg enroll` makes for a site, and the other files that say who a client is.

No message quotes what a file holds, since any part of a damaged one may be the secret.
"""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._errors import CredentialsError

File = str | os.PathLike[str]

_FORMAT_WITHOUT_KEY = 2  # for a site that made its own key; format 1 holds a key or a token
_LARGEST_FILE = 1 << 20
_TEXTS = ("server", "name", "role", "ca", "certificate", "key", "token")


@dataclass(frozen=True)
class Credentials:
    """What is absent is empty."""

    server: str = ""
    name: str = ""
    role: str = ""
    tls: bool = False
    ca: str = field(default="", repr=False)
    certificate: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    token: str = field(default="", repr=False)


def read_text(path: File) -> str:
    """UTF-8 or UTF-16, as Windows may have saved it."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        name = os.fspath(path)
        shown = "the file: expected its path, not its text" if re.search("[{\n]", name) else name
        raise CredentialsError(f"cannot read {shown}: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise CredentialsError(f"{path} is over 1 MiB, so it is not the right file")
    return data.decode(json.detect_encoding(data), errors="replace")


def _parse(text: str) -> dict[str, Any]:
    if not text.strip():
        raise ValueError("it is empty")
    try:
        members = json.loads(text)
    except json.JSONDecodeError as error:
        is_cut = text.lstrip().startswith("{") and not text.rstrip().endswith("}")
        fault = "it is cut short" if is_cut else "it is not valid JSON"
        raise ValueError(f"{fault} at line {error.lineno}") from None
    except RecursionError:
        raise ValueError("it is not valid JSON") from None
    if not isinstance(members, dict) or type(members.get("format")) is not int or members["format"] < 1:
        raise ValueError('it has no "format" number')
    return members


def _check(members: dict[str, Any]) -> Credentials:
    for key in _TEXTS:
        if not isinstance(members.get(key, ""), str):
            raise ValueError(f'"{key}" is not text')
    if not isinstance(members.get("tls"), bool):
        raise ValueError('"tls" is not true or false')
    found = Credentials(tls=members["tls"], **{key: members.get(key, "") for key in _TEXTS})
    for key in "server", "name":
        if not members.get(key):
            raise ValueError(f'it has no "{key}"')
    if members["format"] == _FORMAT_WITHOUT_KEY:
        if not found.certificate or found.key or found.token:
            raise ValueError('it needs "certificate", and no "key" or "token"')
    elif bool(found.certificate) != bool(found.key) or bool(found.key) == bool(found.token):
        raise ValueError('it needs either "certificate" and "key", or "token"')
    return found


def read_credentials(path: File) -> Credentials:
    text = read_text(path)
    try:
        members = _parse(text)
        if members["format"] <= _FORMAT_WITHOUT_KEY:
            return _check(members)
    except ValueError as error:
        fault = str(error)
    else:
        raise CredentialsError(
            f"{path} has format {members['format']}, and this fedagg reads up to format "
            f"{_FORMAT_WITHOUT_KEY}: upgrade fedagg"
        )
    raise CredentialsError(f"{path} is damaged, or is not a credentials file: {fault}; ask for a new copy")
