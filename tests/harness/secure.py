"""A site that takes the secure protocol one step at a time, written from docs/reference/secure-protocol.md.

It shares no code with the clients, checks nothing that it is told, and handles no tied or local tensors.
Every message can be changed before it is sent, so a test can make a site misbehave.
"""

import hashlib
import itertools
import random
import struct

import numpy as np
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .client import DEADLINE, push_messages
from .stubs import pb
from .tensors import is_float

PHASES = ("ready", "advert", "share", "uploaded", "confirm", "unmask")
_serials = itertools.count()


def _u64(number):
    return struct.pack(">Q", number % 2**64)


def _f64(number):
    return struct.pack(">d", number)


def _fields(*items):
    encoded = [item.encode() if isinstance(item, str) else item for item in items]
    return b"".join(struct.pack(">I", len(item)) + item for item in encoded)


def _message(label, *items):
    return _fields("fedagg secure 1", label, *items)


def _hash(label, *items):
    return hashlib.sha256(_message(label, *items)).digest()


def _key(secret, label, *items):
    return HKDF(hashes.SHA256(), 32, None, _hash(label, *items)).derive(secret)


def _public(private):
    return x25519.X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def _agree(private, public):
    peer = x25519.X25519PublicKey.from_public_bytes(public)
    return x25519.X25519PrivateKey.from_private_bytes(private).exchange(peer)


def _times(values, factor):
    """Multiplies bytes by one element of GF(256)."""
    product, values = np.zeros(len(values), int), values.astype(int)
    for bit in range(8):
        product ^= values * (factor >> bit & 1)
        values = (values << 1) ^ (values >> 7) * 0x11D
    return product.astype(np.uint8)


def _stream(key, number, count, dtype):
    cipher = Cipher(algorithms.AES(key), modes.CTR(_u64(number) + _u64(0))).encryptor()
    return np.frombuffer(cipher.update(bytes(count * np.dtype(dtype).itemsize)), dtype)


def _body(advert):
    keys = advert.signing_key, advert.share_key, advert.mask_key
    return _fields(advert.client, *keys, _f64(advert.weight), advert.seed_hash)


def _indexed(pairs):
    return [pb.IndexedBytes(index=index, value=value) for index, value in pairs]


def _setting(key, setting):
    kind = setting.WhichOneof("value")
    encode = {"text": str.encode, "number": _f64}.get(kind, _u64)
    return _fields(key, kind, encode(getattr(setting, kind)))


def _role(described):
    return next((role for role in ("local", "frozen", "statistic") if getattr(described, role)), "parameter")


def _tensor(described, model):
    start = described.name, _u64(described.dtype), b"".join(map(_u64, described.shape))
    if described.tied_to:
        return _fields(*start, "tied", described.tied_to)
    digest = b"" if described.withheld else hashlib.sha256(model[described.name].tobytes()).digest()
    return _fields(*start, _role(described), digest)


def word_format(terms, base, is_statistic):
    """The type of a tensor's words, their scale S, and the range R."""
    is_parameter = is_float(base.dtype) and not is_statistic
    limit = terms.range * float(np.abs(base.astype(np.float64)).max(initial=1))
    if is_parameter and base.itemsize < 8:
        return np.uint32, 2**30, limit
    return np.uint64, 2**62, limit if is_parameter else limit * 2**24


def _round_context(task, model):
    described = sorted(model.header.tensors, key=lambda tensor: tensor.name)
    version = _hash("version", *(_tensor(tensor, model) for tensor in described))
    config = _hash("config", *(_setting(key, task.config[key]) for key in sorted(task.config)))
    terms = task.secure
    numbers = map(_f64, (terms.range, terms.clip_norm, terms.max_weight))
    place = _u64(task.round), _u64(task.rounds)
    return _hash("round", task.run_id, *place, version, config, *numbers, _u64(terms.is_private))


class SecureSite:
    """Takes its task from `server`, which has a `client`, and adds `delta` to every value of the model.

    For each of PHASES, `send(phase)` gives the daemon the message, and `receive(phase)` waits for the answer.
    """

    deadline = DEADLINE  # of each call

    def __init__(self, server, name, delta=1.0, weight=1.0, *, task=None, signer=None):
        self.server, self.name, self.delta, self.weight = server, name, delta, weight
        self.task = task or server.client.wait(name).task
        self.model = server.client.pull(self.task.base_version)
        self.round_context = _round_context(self.task, self.model)
        self.signer = signer or ec.generate_private_key(ec.SECP256R1())
        self.random = random.Random(next(_serials))
        self.start_again()

    def start_again(self):
        self.share_key, self.mask_key, self.seed = (self.random.randbytes(32) for _ in range(3))
        self.ready_id = self.random.getrandbits(64)
        self.attempt, self.messages, self.outcome = 0, {}, None

    def call(self, no_wait=False, **step):
        """Gives the last pb.SecureResponse."""
        ids = {"client": self.name, "run_id": self.task.run_id, "round": self.task.round}
        request = pb.SecureRequest(**ids | {"attempt": self.attempt} | step, no_wait=no_wait)
        return list(self.server.client.stub.SecureStep(request, timeout=self.deadline))[-1]

    def message(self, phase):
        if phase not in self.messages:
            self.messages[phase] = getattr(self, f"_make_{phase}")()
        return self.messages[phase]

    def send(self, phase):
        return self.call(no_wait=True, **{phase: self.message(phase)})

    def receive(self, phase):
        response = self.call(**{phase: self.message(phase)})
        kind = response.WhichOneof("answer")
        getattr(self, f"_take_{kind}")(getattr(response, kind))
        return response

    def leave(self):
        return self.call(no_wait=True, leave="the test says so")

    def upload_messages(self, check_error=0, **options):
        """The masked push."""
        rows = self.model.header.tensors
        sent = sorted((row.name, row.statistic) for row in rows if not (row.frozen or row.tied_to))
        total = sum(self.adverts[index].weight for index in self.sharers)
        tensors = {}
        for number, (name, is_statistic) in enumerate(sent, 1):
            base = self.model[name]
            dtype, scale, limit = word_format(self.task.secure, base, is_statistic)
            word = round(self.delta * (self.weight / total * scale / limit))
            words = np.full(base.size, word % (4 * scale), dtype)
            tensors[name] = self._mask(words, number).reshape(base.shape)
        check = int(self._mask(np.array([1 + check_error], np.uint64), 0)[0])
        masked = pb.MaskedUpdate(attempt=self.attempt, check_word=check)
        options = {"weight": self.weight, "round": self.task.round, "masked": masked} | options
        return push_messages(self.name, tensors, **options)

    def upload(self, **options):
        self.receipt = self.server.client.send(self.upload_messages(**options))
        return self.receipt

    def sign(self, label, *items):
        return self.signer.sign(_message(label, *items), ec.ECDSA(hashes.SHA256()))

    def _mask(self, words, number):
        words = words + _stream(_key(self.seed, "self mask", self.context), number, len(words), words.dtype)
        for peer in set(self.sharers) - {self.index}:
            pair = map(_u64, sorted((self.index, peer)))
            agreed = _agree(self.mask_key, self.adverts[peer].mask_key)
            mask = _stream(
                _key(agreed, "pair mask", self.sharers_hash, *pair), number, len(words), words.dtype
            )
            words = words + mask if self.index < peer else words - mask
        return words

    def _share_cipher(self, sender, recipient):
        peer = self.adverts[sender + recipient - self.index]
        agreed = _agree(self.share_key, peer.share_key)
        return AESGCM(_key(agreed, "share", self.adverts_hash, _u64(sender), _u64(recipient)))

    def _make_ready(self):
        return pb.Ready(round_context=self.round_context, ready_id=self.ready_id)

    def _make_advert(self):
        point = serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
        advert = pb.Advert(
            client=self.name,
            signing_key=self.signer.public_key().public_bytes(*point),
            share_key=_public(self.share_key),
            mask_key=_public(self.mask_key),
            weight=self.weight,
            seed_hash=_hash("seed", self.context, self.name, self.seed),
        )
        advert.signature = self.sign("advert", self.context, _body(advert))
        return advert

    def _make_share(self):
        count = len(self.adverts)
        polynomial = [self.random.randbytes(64) for _ in range(2 * count // 3)] + [self.mask_key + self.seed]
        sealed = []
        for peer in range(count):
            share = np.zeros(64, np.uint8)
            for coefficient in polynomial:
                share = _times(share, peer + 1) ^ np.frombuffer(coefficient, np.uint8)
            if peer == self.index:
                self.shares = {peer: share.tobytes()}
            else:
                cipher = self._share_cipher(self.index, peer)
                sealed.append((peer, cipher.encrypt(bytes(12), share.tobytes(), None)))
        return pb.SealedShares(shares=_indexed(sealed))

    def _make_uploaded(self):
        if getattr(self, "receipt", None) is None:
            self.upload()
        return True

    def _make_confirm(self):
        return self.sign("confirm", self.sharers_hash, bytes(self.survivors))

    def _make_unmask(self):
        dropouts = [index for index in self.sharers if index not in self.survivors]
        return pb.RevealedShares(
            seeds=_indexed((index, self.shares[index][32:]) for index in self.survivors),
            mask_keys=_indexed((index, self.shares[index][:32]) for index in dropouts),
        )

    def _take_group(self, group):
        self.group, self.attempt = group.number, group.attempt
        self.context = _hash("context", self.round_context, _u64(group.number), _u64(group.attempt))

    def _take_adverts(self, answer):
        self.adverts = list(answer.adverts)
        self.index = [advert.client for advert in self.adverts].index(self.name)
        self.adverts_hash = _hash("adverts", self.context, *map(_body, self.adverts))

    def _take_shares(self, answer):
        for sealed in answer.shares:
            cipher = self._share_cipher(sealed.index, self.index)
            self.shares[sealed.index] = cipher.decrypt(bytes(12), sealed.value, None)
        self.sharers = sorted(self.shares)
        self.sharers_hash = _hash("sharers", self.adverts_hash, bytes(self.sharers))

    def _take_survivors(self, answer):
        self.survivors = list(answer.indices)

    def _take_confirmations(self, answer):
        self.confirmers = [signature.index for signature in answer.signatures]

    def _take_outcome(self, outcome):
        self.outcome = outcome


def play(sites, first="ready", last="unmask"):
    """Takes the sites through those phases together. Each stops once it has an outcome."""
    for phase in PHASES[PHASES.index(first) : PHASES.index(last) + 1]:
        going = [site for site in sites if site.outcome is None]
        for site in going:
            site.send(phase)
        for site in going:
            site.receive(phase)


def outcomes(sites):
    return [pb.Outcome.State.Name(site.outcome.state) for site in sites]
