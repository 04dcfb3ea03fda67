"""The files that a run keeps in its model's metadata, as docs/reference/model-files.md describes.

Every file name comes from a fixed list, and never from the metadata. The daemon's core/files/hf/files.c has
the same list.
"""

import base64
import itertools
import zlib
from collections.abc import Mapping

from .._errors import Error
from .config import clean

PREFIX = "hf."  # of all these keys
FILE = "hf.file."  # and a configuration file's name: its text
PACKED = "hf.packed."  # the tokenizer's files, which a download has only on request
TOKENIZER = "hf.tokenizer"  # set if there are such files
OMITTED = "hf.omitted"  # what was not kept, in words
TIED = "hf.tied"  # a JSON list of the names that transformers ties as it loads

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
GENERATION_CONFIG = "generation_config.json"
CUSTOM_CODE = "custom code"

_CONFIGS = (
    CONFIG,
    ADAPTER_CONFIG,
    GENERATION_CONFIG,
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
)
_TOKENIZER_CONFIGS = ("tokenizer_config.json", "special_tokens_map.json")
_TOKENIZER_DATA = (
    "tokenizer.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "normalizer.json",
    "tekken.json",
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
    "chat_template.jinja",
    "chat_template.json",
)
_MAX_UNPACKED = 64 << 20


def is_file_key(key: str) -> bool:
    """Whether that key holds a file, or is about the files."""
    return key.startswith((FILE, PACKED)) or key in (TOKENIZER, OMITTED)


def packed(metadata: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in metadata.items() if key.startswith(PACKED)}


def names(metadata: Mapping[str, str]) -> list[str]:
    return [name for name in _CONFIGS if FILE + name in metadata] + [
        name for name in (*_TOKENIZER_CONFIGS, *_TOKENIZER_DATA) if f"{PACKED}{name}.0" in metadata
    ]


def read(metadata: Mapping[str, str], name: str) -> tuple[bytes, bool]:
    """A file's content, and whether a setting that names code was left out.

    Any client may have supplied the metadata, so the settings are cleaned again.
    """
    try:
        if name in _TOKENIZER_DATA:
            return _unpack(metadata, name), False
        text, had_code = clean(
            metadata[FILE + name] if name in _CONFIGS else _unpack(metadata, name).decode()
        )
    except (ValueError, zlib.error) as error:
        raise Error(f"the run's {name} cannot be saved: {error}; `save` writes the weights alone") from error
    return text.encode(), had_code


def _unpack(metadata: Mapping[str, str], name: str) -> bytes:
    keys = itertools.takewhile(
        metadata.__contains__, (f"{PACKED}{name}.{part}" for part in itertools.count())
    )
    stream = zlib.decompressobj()
    content = stream.decompress(b"".join(base64.b64decode(metadata[key]) for key in keys), _MAX_UNPACKED + 1)
    if not stream.eof or len(content) > _MAX_UNPACKED:
        raise ValueError("it is damaged, or over the limit of 64 MiB")
    return content
