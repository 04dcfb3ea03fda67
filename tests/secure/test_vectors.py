"""The test vectors on the protocol's page. The C site's unit tests read the same lines."""

import io
import re

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec
from fedagg._download import _snapshot
from fedagg._secure import context, masks, transcript
from fedagg._secure.attempt import Attempt
from fedagg._secure.delta import Delta
from fedagg._secure.given import read_given
from fedagg._secure.policy import Policy
from fedagg._secure.push import round_entry
from fedagg._tensors import describe
from fedagg._wire import pb

from tests.harness import ROOT, f32

MODEL = {
    "w": f32(0.5, -2, 0),
    "mean": f32(1),
    "count": np.array(7, np.int64),
    "emb": np.array([1, 2], np.float16),
}
TRAINED = {"w": f32(0.75, -3, 0.125), "mean": f32(1.5), "count": np.array(9, np.int64)}
TASK = pb.Task(
    run_id="0123456789abcdef" * 2,
    round=2,
    rounds=5,
    config={
        "augment": {"flag": True},
        "lr": {"number": 0.5},
        "rule": {"text": "sgd"},
        "shift": {"integer": -2},
    },
    secure={"protocol": 1, "range": 8},
)


def on_the_page():
    page = (ROOT / "docs/reference/secure-protocol.md").read_text().partition("## Test vectors")[2]
    lines = re.findall(r"^(\w+) += ((?:[0-9a-f]+\s+)+?)(?=^\S)", page, re.MULTILINE)
    return {name: bytes.fromhex(value) for name, value in lines}


def the_base():
    roles = {"mean": {"statistic": True}, "emb": {"frozen": True}}
    rows = [describe(name, array.dtype, array.shape, **roles.get(name, {})) for name, array in MODEL.items()]
    rows.append(pb.Tensor(name="head", dtype=pb.F32, shape=[3], tied_to="w"))
    rows.append(pb.Tensor(name="own", dtype=pb.F32, shape=[2, 1], local=True, withheld=True))
    return context.Base(_snapshot(pb.ModelHeader(tensors=rows), MODEL, {}, None))


def site(index, attempt_context):
    def filled(digit, size=32):
        return bytes([16 * (index + 1) + digit]) * size

    signer = transcript.Signer(ec.derive_private_key(int.from_bytes(filled(1), "big"), ec.SECP256R1()))
    random = io.BytesIO(filled(2) + filled(3) + filled(4) + filled(5, 64) + filled(6, 64)).read
    return Attempt(
        "abcd"[index], index + 1, attempt_context, TASK.secure, Policy(True, 3, 8, 1, False, signer), random
    )


def computed():
    base = the_base()
    round_context = context.hash_round(TASK, base.version)
    attempt_context = context.hash_attempt(round_context, pb.Group(number=1, attempt=0x0102030405060708))
    a, b, c, _ = sites = [site(index, attempt_context) for index in range(4)]
    sealed = [
        {share.index: share.value for share in each.share([s.advert for s in sites]).shares} for each in sites
    ]
    keys = [
        each.masks([pb.IndexedBytes(index=i, value=sealed[i][j]) for i in range(4) if i != j])
        for j, each in enumerate(sites)
    ]
    signatures = [pb.IndexedBytes(index=i, value=each.confirm([0, 1, 2])) for i, each in enumerate((a, b, c))]
    revealed = b.unmask(signatures)
    share, own = keys[1]
    delta = Delta(read_given(TRAINED, base, delta=False), base, TASK.secure)
    found = {
        "version": base.version,
        "config": context.hash_config(TASK),
        "round_context": round_context,
        "context": attempt_context,
        **{name: getattr(b.advert, name) for name in ("signing_key", "share_key", "mask_key", "seed_hash")},
        "adverts": b._adverts_hash,
        "sealed_for_c": sealed[1][2],
        "sharers": b._sharers_hash,
        "self_key": own[0].key,
        "pair_key_a": own[1].key,
        "pair_key_c": own[2].key,
        "words": b"".join(delta.masked(share, []).pieces()),
        "masked_words": b"".join(delta.masked(share, own).pieces()),
        "check_word": transcript.u64(masks.check_word(own)),
        "seed_share_a": revealed.seeds[0].value,
        "key_share_d": revealed.mask_keys[0].value,
        "record_attempt": transcript.digest("record attempt", attempt_context),
        "record_round": round_entry(TASK),
        "record_update": delta.identity(),
    }
    return found, sites, signatures


def test_the_python_site_gives_the_pages_vectors():
    (found, sites, signatures), page = computed(), on_the_page()
    signature, confirmation = page.pop("signature"), page.pop("confirmation")
    assert found == page
    # A signature differs each time, so another site checks the page's.
    adverts = [pb.Advert.FromString(each.advert.SerializeToString()) for each in sites]
    adverts[1].signature, signatures[1].value = signature, confirmation
    sites[0]._check_adverts(adverts)
    assert [share.index for share in sites[0].unmask(signatures).seeds] == [0, 1, 2]


def test_the_pages_words_follow_from_its_formula():
    wide = np.array([2 / 7, 0.5]) * 0.2 * 2**62 / (8 * 2**24)
    narrow = np.array([0.25, -1, 0.125]) * 0.2 * 2**30 / 16
    assert (
        on_the_page()["words"]
        == wide.round().astype("<i8").tobytes() + narrow.round().astype("<i4").tobytes()
    )
