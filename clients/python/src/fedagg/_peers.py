"""The list of sites and their public keys that `fedagg peers` prints, and that a pinned site reads."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ._credentials import File, read_text
from ._errors import CredentialsError
from ._secure.transcript import digest, fields

_FORMAT = 1
_NAME = re.compile("[^\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
_LONGEST_NAME = 128
_KEY = re.compile("[0-9a-fA-F]{130}")


def _fingerprint(sites: Mapping[str, bytes]) -> str:
    entries = (fields(name, sites[name]) for name in sorted(sites, key=str.encode))
    return digest("peers", *entries).hex()


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A person who reads the file could take the first of two entries, and this program the last."""
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("it has a name twice")
    return members


def _parse(text: str) -> dict[str, Any]:
    try:
        members = json.loads(text, object_pairs_hook=_distinct)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON at line {error.lineno}") from None
    except RecursionError:
        raise ValueError("it is not valid JSON") from None
    if not isinstance(members, dict) or type(members.get("format")) is not int or members["format"] < 1:
        raise ValueError('it has no "format" number')
    if members["format"] > _FORMAT:
        raise ValueError("its format is newer than this fedagg")
    return members


def _check(members: dict[str, Any]) -> dict[str, bytes]:
    listed = members.get("sites")
    if not isinstance(listed, dict) or not listed:
        raise ValueError('it lists no "sites"')
    for name, key in listed.items():
        is_name = _NAME.fullmatch(name) and len(name.encode()) <= _LONGEST_NAME
        if not (is_name and isinstance(key, str) and _KEY.fullmatch(key)):
            raise ValueError(f"{name[:_LONGEST_NAME]!r} is not a site's name with a public key")
    sites = {name: bytes.fromhex(key) for name, key in listed.items()}
    # Sites compare only the fingerprint among themselves, so it must be that of the keys which they use.
    if str(members.get("fingerprint")).lower() != _fingerprint(sites):
        raise ValueError("its fingerprint is not that of its list of sites")
    return sites


def read_peers(path: File) -> dict[str, bytes]:
    """Gives each site's signing key, as an uncompressed P-256 point."""
    text = read_text(path)
    try:
        return _check(_parse(text))
    except ValueError as error:
        raise CredentialsError(f"cannot use {path} as the list from `fedagg peers`: {error}") from None
