"""A server on stock grpcio that takes one real site, `a`, through a secure round. It plays the other sites.

`Mock` is honest. A test makes it lie by overriding a method. The other sites follow the protocol's page, and
believe whatever they are told.
"""

import contextlib
import dataclasses
import functools
import math
import operator
import types
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import xxhash
from cryptography.hazmat.primitives import serialization

from tests.harness import f32, pb, pb_grpc
from tests.harness.secure import SecureSite, _indexed, _key, _stream, _times

RUN = "0123456789abcdef" * 2
RANGE = 8
SIZE = 64  # of the one tensor that is summed
DELTAS = {"a": 0.5, "b": 1, "c": 2, "d": 3, "e": 4, "z": 5}


@dataclasses.dataclass
class View:
    """What one site is shown. In the model, `head` is tied to `w`, and `own` is local."""

    w: float = 0
    own: float | None = 1  # None withholds it
    has_extra: bool = False
    is_head_local: bool = False
    version: int = 0
    round: int = 1
    rounds: int = 10
    lr: float = 0.1
    range: float | None = RANGE  # None for a plain round

    def terms(self):
        return None if self.range is None else pb.SecureTerms(protocol=1, range=self.range)

    def task(self):
        config = {"lr": pb.Setting(number=self.lr)}
        return pb.Task(
            run_id=RUN,
            round=self.round,
            rounds=self.rounds,
            base_version=self.version,
            config=config,
            secure=self.terms(),
        )

    def __getitem__(self, name):
        return np.full(SIZE, self.w, np.float32) if name == "w" else f32(self.own if name == "own" else 0)

    @property
    def header(self):
        rows = [
            pb.Tensor(name="w", dtype=pb.F32, shape=[SIZE]),
            pb.Tensor(name="head", dtype=pb.F32, shape=[SIZE], tied_to="w", local=self.is_head_local),
            pb.Tensor(
                name="own", dtype=pb.F32, shape=[1], local=True, frozen=True, withheld=self.own is None
            ),
            *[pb.Tensor(name="extra", dtype=pb.F32, shape=[1], frozen=True)] * self.has_extra,
        ]
        return pb.ModelHeader(run_id=RUN, version=self.version, tensors=rows)


class Peer(SecureSite):
    def __init__(self, name, view, weight, signer):
        server = types.SimpleNamespace(client=types.SimpleNamespace(pull=lambda _: view))
        super().__init__(server, name, DELTAS[name], weight, task=view.task(), signer=signer)

    def hear(self, kind, answer):
        getattr(self, f"_take_{kind}")(answer)

    def words(self):
        return np.frombuffer(b"".join(message.chunk for message in self.upload_messages()), np.uint32)


def _product(factors):
    return functools.reduce(_times, factors, np.ones(1, np.uint8))


def combine(shares):
    """Lagrange interpolation at zero, from a dict of shares by index. In GF(256), 1 / x is x^254."""
    terms = []
    for index, share in shares.items():
        others = [other + 1 for other in shares if other != index]
        denominator = int(_product(other ^ (index + 1) for other in others)[0])
        terms.append(_times(np.frombuffer(share, np.uint8), int(_product(others + [denominator] * 254)[0])))
    return functools.reduce(operator.xor, terms).tobytes()


class Mock(pb_grpc.AggregatorServicer, contextlib.AbstractContextManager):
    """`folder` has the output of `fedagg init` in `keys`, and each site's key.

    `steps` has the kind of each SecureStep from `a`, `sent` its last message of each kind, and `pushes` the
    header and payload of each Push.
    """

    names = "bcde"  # of the other sites
    attempt = 7

    def __init__(self, folder):
        self.folder, self.steps, self.sent, self.pushes, self.pulls = folder, [], {}, [], 0
        pair = [(folder / "keys" / name).read_bytes() for name in ("server.key", "server.pem")]
        self._server = grpc.server(ThreadPoolExecutor(4))
        pb_grpc.add_AggregatorServicer_to_server(self, self._server)
        port = self._server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        self.address = f"127.0.0.1:{port}"
        self._server.start()

    def __exit__(self, *_):
        self._server.stop(None).wait()

    # ---- What each site is told

    def view(self, name):
        return View()

    def weight(self, name):
        return 1

    def signer(self, name):
        return serialization.load_pem_private_key((self.folder / f"{name}.key").read_bytes(), None)

    def group(self, name):
        return pb.Group(number=1, attempt=self.attempt)

    def adverts(self, name):
        return [self.sent["advert"], *(peer.message("advert") for peer in self.peers)]

    def sharers(self, name):
        return range(len(self.adverts(name)))

    def survivors(self, name):
        return self.sharers(name)

    def shares(self, name):
        """The site `a` has the index 0, and the peers follow it."""
        lists = [self.sent["share"], *(peer.message("share") for peer in self.peers)]
        own = ("a" + self.names).index(name)
        return [
            (sender, share.value)
            for sender in self.sharers(name)
            for share in lists[sender].shares
            if share.index == own
        ]

    def confirmations(self):
        return [
            (peer.index, peer.message("confirm")) for peer in self.peers if peer.index in self.survivors("a")
        ]

    # ---- The answer to each step

    def on_ready(self):
        self.peers = [
            Peer(name, self.view(name), self.weight(name), self.signer(name)) for name in self.names
        ]
        for peer in self.peers:
            peer.hear("group", self.group(peer.name))
        return {"group": self.group("a")}

    def on_advert(self):
        return {"adverts": pb.Adverts(adverts=self.adverts("a"))}

    def on_share(self):
        for peer in self.peers:
            peer.hear("adverts", pb.Adverts(adverts=self.adverts(peer.name)))
        return {"shares": pb.SealedShares(shares=_indexed(self.shares("a")))}

    def on_uploaded(self):
        for peer in self.peers:
            peer.hear("shares", pb.SealedShares(shares=_indexed(self.shares(peer.name))))
        return {"survivors": pb.Survivors(indices=self.survivors("a"))}

    def on_confirm(self):
        for peer in self.peers:
            peer.hear("survivors", pb.Survivors(indices=self.survivors(peer.name)))
        signatures = [(0, self.sent["confirm"]), *self.confirmations()]
        return {"confirmations": pb.Confirmations(signatures=_indexed(signatures))}

    def on_unmask(self):
        return {"outcome": pb.Outcome(state=pb.Outcome.COUNTED)}

    def on_leave(self):
        return {"outcome": pb.Outcome(state=pb.Outcome.LEFT_OUT)}

    def on_upload(self, header, payload, context):
        receipt = {"run_id": RUN, "round": header.round, "client": "a", "weight": header.weight}
        return {"receipt": pb.Receipt(**receipt, digest=xxhash.xxh3_128_digest(payload), durable=True)}

    # ---- What the server can work out

    def seed_of_a(self):
        """From the other sites' shares."""
        return combine({peer.index: peer.shares[0][32:] for peer in self.peers})

    def unmasked_sum(self):
        """Of all the uploads, less every self mask, in the model's units."""
        total = np.frombuffer(self.pushes[-1][1], np.uint32) + sum(peer.words() for peer in self.peers)
        for seed in (self.seed_of_a(), *(peer.seed for peer in self.peers)):
            total -= _stream(_key(seed, "self mask", self.peers[0].context), 1, SIZE, np.uint32)
        return total.view(np.int32) * (RANGE / 2**30)

    # ---- Calls

    def GetStatus(self, request, context):
        view = self.view("a")
        secure = view.terms() and pb.SecureStatus(terms=view.terms())
        fields = {"version": view.round - 1, "open_round": view.round, "settings": {"mode": "sync"}}
        return pb.Status(run_id=RUN, state="open", secure=secure, **fields)

    def Wait(self, request, context):
        yield pb.WaitResponse(task=self.view("a").task())

    def Pull(self, request, context):
        view, self.pulls = self.view("a"), self.pulls + 1
        header = view.header
        payload = b"".join(
            view[row.name].tobytes() for row in header.tensors if not (row.tied_to or row.withheld)
        )
        header.payload_bytes, header.digest = len(payload), xxhash.xxh3_128_digest(payload)
        yield pb.PullResponse(header=header)
        if not request.header_only:
            yield pb.PullResponse(chunk=payload)

    def Push(self, requests, context):
        header = next(requests).header
        self.pushes.append((header, b""))
        size = sum(4 * math.prod(row.shape) for row in header.tensors)
        yield pb.PushResponse(admission=pb.Admission(round=header.round, payload_bytes=size))
        self.pushes[-1] = header, b"".join(request.chunk for request in requests)
        yield pb.PushResponse(**self.on_upload(*self.pushes[-1], context))

    def SecureStep(self, request, context):
        step = request.WhichOneof("step")
        self.steps.append(step)
        self.sent[step] = getattr(request, step)
        yield pb.SecureResponse(**getattr(self, f"on_{step}")())
