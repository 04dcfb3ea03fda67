"""The protocol's notation: what is hashed, signed, and turned into keys."""

import functools
import hashlib
import struct

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

PROTOCOL = 1
KEY_BYTES = 32
_POINT_BYTES = 65

Item = bytes | str


def u64(number: int) -> bytes:
    return (number % 2**64).to_bytes(8, "big")


def f64(number: float) -> bytes:
    return struct.pack(">d", number)


def fields(*items: Item) -> bytes:
    encoded = (item.encode() if isinstance(item, str) else item for item in items)
    return b"".join(len(item).to_bytes(4, "big") + item for item in encoded)


def message(label: str, *items: Item) -> bytes:
    return fields(f"fedagg secure {PROTOCOL}", label, *items)


def digest(label: str, *items: Item) -> bytes:
    return hashlib.sha256(message(label, *items)).digest()


def derive_key(secret: bytes, label: str, *items: Item) -> bytes:
    return HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=digest(label, *items)).derive(secret)


class Signer:
    """A private P-256 key, which is new unless one is given. `public` is its uncompressed point."""

    def __init__(self, key: ec.EllipticCurvePrivateKey | None = None) -> None:
        self._key = key or ec.generate_private_key(ec.SECP256R1())
        self.public = self._key.public_key().public_bytes(
            serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
        )

    @classmethod
    def read(cls, pem: str) -> "Signer | None":
        """None if the text is not a P-256 key."""
        try:
            key = serialization.load_pem_private_key(pem.encode(), password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            return None
        if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
            return cls(key)
        return None

    def sign(self, signed: bytes) -> bytes:
        return self._key.sign(signed, ec.ECDSA(hashes.SHA256()))


@functools.lru_cache(maxsize=2048)  # the names of one client check the same signatures
def is_signed(public: bytes, signed: bytes, signature: bytes) -> bool:
    try:
        key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), public)
        key.verify(signature, signed, ec.ECDSA(hashes.SHA256()))
    except (ValueError, InvalidSignature):
        return False
    return len(public) == _POINT_BYTES
