"""One site in one attempt of a group: its secrets, its messages, and its checks of what it is told.

It does no I/O. Each phase's method is called once and in order, and raises Unsafe for a broken rule.
"""

import itertools
import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .._errors import Unsafe
from .._wire import Message, pb
from . import shamir
from .masks import Mask
from .numbers import GREATEST_WEIGHT, LEAST_WEIGHT, advertised_weight
from .policy import FEWEST_SITES, MOST_SITES, Policy, threshold_of
from .transcript import KEY_BYTES, Signer, derive_key, digest, f64, fields, is_signed, message, u64

_NONCE = bytes(12)  # each key seals one message


class DamagedShare(Exception):
    """The daemon cannot check a sealed share, so the fault may be a peer's. It costs only this round."""


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise Unsafe(fault)


def _ascend(items: Sequence[Any]) -> bool:
    return list(items) == sorted(set(items))


def _body(advert: Message) -> bytes:
    keys = advert.signing_key, advert.share_key, advert.mask_key
    return fields(advert.client, *keys, f64(advert.weight), advert.seed_hash)


def _agree(private: X25519PrivateKey, public: bytes, name: str) -> bytes:
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:  # also for a shared secret of zeros
        raise Unsafe(f"the advert of {name!r} has an unusable X25519 key") from None


class Attempt:
    """`advert` is its first message. `random` gives the two private keys, the seed, and the coefficients."""

    def __init__(
        self,
        name: str,
        weight: float,
        context: bytes,
        terms: Message,
        policy: Policy,
        random: Callable[[int], bytes] = os.urandom,
    ) -> None:
        self._context, self._terms, self._policy, self._random = context, terms, policy, random
        self._signer = policy.signer or Signer()
        self._share_key = X25519PrivateKey.from_private_bytes(random(KEY_BYTES))
        self._secret = random(KEY_BYTES) + random(KEY_BYTES)  # the private mask key, and the seed
        self._mask_key = X25519PrivateKey.from_private_bytes(self._secret[:KEY_BYTES])
        self.advert = pb.Advert(
            client=name,
            signing_key=self._signer.public,
            share_key=self._share_key.public_key().public_bytes_raw(),
            mask_key=self._mask_key.public_key().public_bytes_raw(),
            weight=weight,
            seed_hash=digest("seed", context, name, self._secret[KEY_BYTES:]),
        )
        self.advert.signature = self._signer.sign(message("advert", context, _body(self.advert)))
        self._adverts: list[Message] = []
        self._index = self._threshold = 0
        self._agreed: dict[int, tuple[bytes, bytes]] = {}  # with each peer's share key and mask key
        self._held: dict[int, bytes] = {}  # this site's shares of each sharer's secret
        self._survivors: list[int] = []
        self._adverts_hash = self._sharers_hash = self._confirmed = b""

    def share(self, adverts: Sequence[Message]) -> Message:
        self._check_adverts(adverts)
        self._adverts = list(adverts)
        self._index = [advert.client for advert in adverts].index(self.advert.client)
        self._adverts_hash = digest("adverts", self._context, *map(_body, adverts))
        self._agreed = {
            index: (
                _agree(self._share_key, advert.share_key, advert.client),
                _agree(self._mask_key, advert.mask_key, advert.client),
            )
            for index, advert in enumerate(adverts)
            if index != self._index
        }
        shares = shamir.split(self._secret, len(adverts), self._threshold, self._random)
        self._held[self._index] = shares[self._index]
        sealed = pb.SealedShares()
        for peer in self._agreed:
            value = self._cipher(peer, self._index, peer).encrypt(_NONCE, shares[peer], None)
            sealed.shares.add(index=peer, value=value)
        return sealed

    def masks(self, shares: Sequence[Message]) -> tuple[float, list[Mask]]:
        """Returns this site's part of the sharers' weight, and the masks of its upload."""
        senders = [share.index for share in shares]
        self._check_list("sharers", senders, self._agreed, "another site with an advert", also=1)
        for share in shares:
            self._held[share.index] = self._open(share)
        sharers = sorted(self._held)
        self._sharers_hash = digest("sharers", self._adverts_hash, bytes(sharers))
        masks = [Mask(derive_key(self._secret[KEY_BYTES:], "self mask", self._context), True)]
        for peer in senders:
            pair = map(u64, sorted((self._index, peer)))
            key = derive_key(self._agreed[peer][1], "pair mask", self._sharers_hash, *pair)
            masks.append(Mask(key, self._index < peer))
        return self.advert.weight / self._total_weight(sharers), masks

    def confirm(self, survivors: Sequence[int]) -> bytes:
        self._check_list("survivors", survivors, self._held, "a sharer")
        _require(self._index in survivors, "the list of survivors lacks this site")
        self._survivors = list(survivors)
        self._confirmed = message("confirm", self._sharers_hash, bytes(self._survivors))
        return self._signer.sign(self._confirmed)

    def unmask(self, signatures: Sequence[Message]) -> Message:
        self._check_list("confirmations", [each.index for each in signatures], self._survivors, "a survivor")
        for each in signatures:
            advert = self._adverts[each.index]
            _require(
                is_signed(advert.signing_key, self._confirmed, each.value),
                f"the confirmation of {advert.client!r} is not a signature over the lists that this site got",
            )
        revealed = pb.RevealedShares()
        for index, share in sorted(self._held.items()):
            if index in self._survivors:
                revealed.seeds.add(index=index, value=share[KEY_BYTES:])
            else:
                revealed.mask_keys.add(index=index, value=share[:KEY_BYTES])
        return revealed

    def _check_adverts(self, adverts: Sequence[Message]) -> None:
        count, minimum = len(adverts), self._policy.min_group
        _require(
            FEWEST_SITES <= count <= MOST_SITES,
            f"the group has {count} sites, and must have {FEWEST_SITES} to {MOST_SITES}",
        )
        self._threshold = threshold_of(count)
        _require(
            self._threshold >= minimum,
            f"the sum of a group of {count} may have only {self._threshold} updates, and this site's "
            f"min_group is {minimum}",
        )
        _require(_ascend([advert.client.encode() for advert in adverts]), "the adverts' names do not ascend")
        _require(self.advert in adverts, "this site's own advert is missing or has been changed")
        for advert in adverts:
            self._check_advert(advert)
        keys = [key for each in adverts for key in (each.signing_key, each.share_key, each.mask_key)]
        _require(len(set(keys)) == len(keys), "a key appears twice in the adverts")

    def _check_advert(self, advert: Message) -> None:
        name, weight, peers = advert.client, advert.weight, self._policy.peers
        if peers is not None:
            _require(name in peers, f"the group has a site, {name!r}, that is not among this site's peers")
            _require(
                peers[name] == advert.signing_key,
                f"the advert of {name!r} has another signing key than the one in this site's peers",
            )
        _require(
            is_signed(advert.signing_key, message("advert", self._context, _body(advert)), advert.signature),
            f"the signature on the advert of {name!r} is not valid here: the advert was changed, or that "
            "site was given another model, config or attempt",
        )
        _require(len(advert.seed_hash) == KEY_BYTES, f"the advert of {name!r} has a malformed seed hash")
        _require(
            LEAST_WEIGHT <= weight <= GREATEST_WEIGHT and weight == advertised_weight(weight, self._terms),
            f"the advert of {name!r} has a weight of {weight:g}, which this run does not allow",
        )

    def _check_list(
        self, what: str, indices: Sequence[int], allowed: Collection[int], member: str, also: int = 0
    ) -> None:
        """`also` counts this site, if the list is one that leaves it out."""
        _require(_ascend(indices), f"the list of {what} does not ascend")
        _require(set(indices) <= set(allowed), f"the list of {what} has an entry that is not {member}")
        _require(
            len(indices) + also >= self._threshold,
            f"there are {len(indices) + also} {what}, and the group's threshold is {self._threshold}",
        )

    def _cipher(self, peer: int, sender: int, recipient: int) -> AESGCM:
        secret = self._agreed[peer][0]
        return AESGCM(derive_key(secret, "share", self._adverts_hash, u64(sender), u64(recipient)))

    def _open(self, share: Message) -> bytes:
        try:
            opened = self._cipher(share.index, share.index, self._index).decrypt(_NONCE, share.value, None)
        except InvalidTag:
            opened = b""
        if len(opened) != len(self._secret):
            raise DamagedShare(
                f"the share from {self._adverts[share.index].client!r} does not decrypt: it is damaged, or "
                "that site was given other adverts"
            )
        return opened

    def _total_weight(self, sharers: Sequence[int]) -> float:
        adverts = [self._adverts[index] for index in sharers]
        *_, total = itertools.accumulate(advert.weight for advert in adverts)  # `sum` may round otherwise
        heaviest, limit = max(adverts, key=lambda advert: advert.weight), self._policy.max_weight_share
        _require(
            not self._policy.is_pinned or heaviest.weight <= limit * total,
            f"{heaviest.client!r} has {heaviest.weight / total:.1%} of the group's weight, and this site's "
            f"max_weight_share is {limit:g}",
        )
        return float(total)
