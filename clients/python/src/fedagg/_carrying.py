"""Tensors that a name carries from round to round, and that change only with an update that counts.

They are stored as residuals are: with the update, before it is sent, and in force once it has been retired.
"""

from collections.abc import Mapping

from ._model import Snapshot
from ._records import Receipt
from ._site import Offer, Site
from ._tensors import Array


def push_carrying(site: Site, offer: Offer, model: Snapshot, carried: Mapping[str, Array]) -> Receipt:
    site.settle(before=offer.round)
    update = site._encode(offer, model)
    upload = update.header.upload_id
    with site._store.transaction():
        site._keep(update)
        for name, array in carried.items():
            site._store.save_tensor(site.name, "residual", name, array, upload)
    return site._send_kept(upload, resume=False)


def load_carried(site: Site, name: str) -> Array | None:
    return site._store.load_tensor(site.name, "residual", name)
