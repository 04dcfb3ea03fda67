"""Servers that break one rule each.

`last` is the last step that the site may take, `complaint` matches its error in either language, and
`options` are the site's.
"""

from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness import pb

from .mock import Mock, View

LIES = []
START_AGAIN = {"outcome": pb.Outcome(state=pb.Outcome.START_AGAIN, reason="the mock says so")}
OTHER_CONTEXT = "'b'.* another model, config or attempt"


def stops(last, complaint, **options):
    def register(lie):
        LIES.append((lie, last, complaint, options))
        return lie

    return register


def with_mask_key(advert, mask_key):
    copy = pb.Advert.FromString(advert.SerializeToString())
    copy.mask_key = mask_key
    return copy


# ---- Before Ready


@stops(None, "asks for (a plain|an unmasked) update")
class PlainRound(Mock):
    def view(self, name):
        return View(range=None)


@stops(None, "asks for (a plain|an unmasked) update|status has secure aggregation, and its task has not")
class PlainTaskInASecureRun(Mock):
    def Wait(self, request, context):
        yield pb.WaitResponse(task=View(range=None).task())


@stops(None, "--secure-range.* max_range")
class WideRange(Mock):
    def view(self, name):
        return View(range=1e9)


@stops(None, "ties 'head' to 'w', but gives them different roles")
class TiedNameThatIsLocal(Mock):
    """A site that has the tensor under that name would leave it out, and add zeros to the sum."""

    def view(self, name):
        return View(is_head_local=name == "a")


@stops(None, "task for round 1 trains on version 3")
class TaskForAnotherVersion(Mock):
    def Wait(self, request, context):
        yield pb.WaitResponse(task=View(version=3).task())


# ---- Adverts


@stops("advert", "advert of 'b'.*(not valid|forged)")
class SubstitutedMaskKey(Mock):
    def adverts(self, name):
        a, b, *rest = super().adverts(name)
        return [a, with_mask_key(b, bytes(range(32))), *rest]


@stops("advert", "advert of 'b' .* key .*than the one in")
class SubstitutedSigningKey(Mock):
    def signer(self, name):
        return ec.derive_private_key(1234, ec.SECP256R1()) if name == "b" else super().signer(name)


@stops("advert", "own advert")
class SubstitutedOwnKey(Mock):
    def adverts(self, name):
        a, *rest = super().adverts(name)
        return [with_mask_key(a, bytes(range(32))), *rest]


@stops("advert", "'z', (that|which) is not among this site's peers")
class InventedSite(Mock):
    names = "bcdz"


@stops("advert", "key appears twice|key in common")
class RepeatedKey(Mock):
    def on_advert(self):
        self.peers[1].mask_key = self.peers[0].mask_key
        return super().on_advert()


@stops("advert", "do not ascend|not in ascending order")
class RepeatedSite(Mock):
    names = "bbb"


@stops("advert", OTHER_CONTEXT)
class DifferentModel(Mock):
    def view(self, name):
        return View(w=0.25 * (name == "a"))


@stops("advert", OTHER_CONTEXT)
class DifferentLocalValues(Mock):
    def view(self, name):
        return View(own=1 if name == "a" else 0)


@stops("advert", OTHER_CONTEXT)
class DifferentConfig(Mock):
    def view(self, name):
        return View(lr=0.1 * (name == "a"))


@stops("advert", OTHER_CONTEXT)
class DifferentNumberOfRounds(Mock):
    def view(self, name):
        return View(rounds=10 if name == "a" else 1)


@stops("advert", OTHER_CONTEXT)
class DifferentRange(Mock):
    def view(self, name):
        return View(range=1 if name == "a" else 8)


@stops("advert", OTHER_CONTEXT)
class AdvertsOfAnEarlierAttempt(Mock):
    def group(self, name):
        return pb.Group(number=1, attempt=2 if name == "a" else 1)


@stops("advert", "group has 2 (sites|adverts)")
class GroupOfTwo(Mock):
    names = "b"


@stops("advert", "min_group.* is 4", min_group=4)
class GroupBelowTheSitesMinimum(Mock):
    names = "bcd"


# ---- Shares


@stops("share", "share from 'b'.* other adverts")
class HeavyColluderHiddenFromTheAdverts(Mock):
    def weight(self, name):
        return 2**53 if name == "e" else 1

    def adverts(self, name):
        return super().adverts(name)[: 4 if name == "a" else 5]


@stops("share", "'e' has .* of the group's weight")
class HeavyColluderInPlainSight(Mock):
    def weight(self, name):
        return 2**53 if name == "e" else 1


@stops("share", "share from 'b'.* does not decrypt")
class OwnSharesSentBack(Mock):
    def shares(self, name):
        return [(share.index, share.value) for share in self.sent["share"].shares]


@stops("share", "there are (3|2 other) sharers")
class TooFewSharers(Mock):
    def sharers(self, name):
        return [0, 1, 2]


@stops("share", "sharers.* ascend")
class RepeatedSharer(Mock):
    def sharers(self, name):
        return [0, 1, 1, 1]


# ---- Survivors


@stops("uploaded", "survivors.* not (a sharer|among the sharers)")
class SurvivorThatDidNotShare(Mock):
    def sharers(self, name):
        return range(4)

    def survivors(self, name):
        return range(5)


@stops("uploaded", "survivors (lacks|do not include) this site")
class SurvivorsWithoutTheSite(Mock):
    """It would reveal its share of its own mask key."""

    def survivors(self, name):
        return [1, 2, 3, 4]


@stops("uploaded", "there are 1 survivors")
class SoleSurvivor(Mock):
    def survivors(self, name):
        return [0]


@stops("uploaded", "survivors.* ascend")
class RepeatedSurvivor(Mock):
    def survivors(self, name):
        return [0, 0, 0, 0]


# ---- Confirmations and unmasking


@stops("confirm", "confirmation of 'b'")
class BothKindsOfShareFromDifferentSites(Mock):
    """The site would reveal a share of the mask key of `e`, and the others their shares of its seed."""

    def survivors(self, name):
        return range(4 if name == "a" else 5)


@stops("confirm", "there are 3 confirmations")
class TooFewConfirmations(Mock):
    def confirmations(self):
        return super().confirmations()[:2]


@stops("confirm", "confirmations.* ascend")
class RepeatedConfirmation(Mock):
    def confirmations(self):
        return super().confirmations()[:1] * 3


@stops("confirm", "answered .*(another phase|`survivors`)")
class SecondListToConfirm(Mock):
    def on_confirm(self):
        return {"survivors": pb.Survivors(indices=range(4))}


@stops("unmask", "answered .*(another phase|`survivors`)")
class BothKindsOfShareFromOneSite(Mock):
    def on_unmask(self):
        return {"survivors": pb.Survivors(indices=range(4))}
