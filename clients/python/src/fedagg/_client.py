"""The client."""

import dataclasses
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, SupportsFloat

from . import _torch, _upload
from ._adapters import Adapter, adapt
from ._compression import Compression, check_compression, has_feedback
from ._connection import Connection
from ._credentials import File
from ._errors import CredentialsError, Error, Refused
from ._fingerprint import METADATA_KEY, fingerprint
from ._history import History, read_history
from ._initial import InitialModel
from ._lora import first as lora_first
from ._lora.fitting import for_push, has_factors
from ._metrics import number, usable_metrics
from ._model import Model, Snapshot
from ._records import Receipt, Status, Traffic, read_status
from ._rounds import Evaluate, Rounds
from ._route import Route, find_route
from ._runs import Run, runs
from ._secure.masking import Masking
from ._secure.policy import Policy
from ._secure.transcript import Signer
from ._session import LAST_ROUND, Session
from ._site import Offer, Site
from ._sparse import Sparse
from ._state_dict import named
from ._store import Store
from ._task import Task
from ._tensors import Tensors
from ._wire import Message, pb

_SETTLING_INTERVAL = 0.1
_DIFFERENT_MODEL = ("unknown_tensor", "size_mismatch", "shape_mismatch")
_NAMELESS = "(nameless)"  # for calls that want a name, but count nobody


def _names(name: str | None, names: Iterable[str] | None) -> list[str]:
    if names is not None and (name is not None or isinstance(names, str)):
        raise ValueError('give either name="site-a" or names=["site-a", "site-b", ...]')
    listed = list(names) if names is not None else [] if name is None else [name]
    for each in listed:
        if not isinstance(each, str):
            raise TypeError(f'expected a name to be a str, such as "site-1", got {each!r}')
    if len(set(listed)) < len(listed):
        raise ValueError("a name is given twice, but counts only once in a round")
    return listed


def _has_dense(tensors: Mapping[str, object]) -> bool:
    """A sparse tensor is always a delta."""
    return not all(isinstance(value, Sparse) or _torch.is_sparse(value) for value in tensors.values())


def _own_names(given: list[str], route: Route) -> list[str]:
    if given and route.is_admin:
        return given
    enrolled = route.name
    for name in given:
        if enrolled and name != enrolled:
            raise CredentialsError(
                f"the credentials are for {enrolled!r}, and a client can act only under its own name, not "
                f"as {name!r}; leave the name out"
            )
    return [enrolled] if enrolled else given


class Client:
    """A site's link to a run. It connects when first used, and again whenever it has to.

    address      HOST:PORT, as in the daemon's --listen. By default, the one in the credentials.
    name         Who this is. A name counts once in a round. It is needed only to push.
    names        Many names that share this connection and each download, as in a simulation.
    state_dir    Keeps local tensors, residuals and an unfinished push across a restart of this program.
    compression  "f16", "bf16", "int8", "int4" or TopK(fraction), for pushes that do not give their own.
    base         A model that each site loads itself, or its fingerprint. It is checked against the run's.
    lora_rank    Under --aggregator lora, the run's rank if this site's `init` supplies the first model.
    progress     Whether to show slow transfers and waits on standard error. By default, only on a terminal.
    patience     The seconds to keep trying without progress before raising Unavailable, or None for no end.

    credentials  The file from `fedagg enroll`. With neither this nor an address, it is the file that
                 FEDAGG_CREDENTIALS names.
    key_file     The site's private key, if it made its own with `fedagg keygen`.
    ca_file      CAs to trust besides those of the credentials, or else of the system. It turns TLS on.
    tls          Without credentials: use TLS. The client is then known by `cert_file` and `key_file`, or by
                 `token`.
    insecure     Let a token travel in plain text beyond this machine.

    secure_aggregation  Never send an unmasked update. Without it, the client masks if the daemon asks.
    min_group           The fewest updates that this site's may be summed with, itself included.
    peers               The file from `fedagg peers`. It pins the site, which then masks only with those
                        peers, and heeds the rest:
    max_range           The widest --secure-range that it accepts.
    max_weight_share    The largest part of a group's weight that one site may have.
    share_metrics       Send metrics and evaluations, which are not masked.
    record_dir          Where it records what it has masked. By default, the key's file with ".record" added.
    """

    def __init__(
        self,
        address: str | None = None,
        name: str | None = None,
        *,
        names: Iterable[str] | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        compression: Compression = None,
        base: Tensors | str | None = None,
        lora_rank: int | None = None,
        progress: bool | None = None,
        patience: float | None = 600,
        credentials: File | None = None,
        tls: bool = False,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        token: str | None = None,
        insecure: bool = False,
        secure_aggregation: bool = False,
        min_group: int = 3,
        peers: File | None = None,
        max_range: float = 8,
        max_weight_share: float = 0.9,
        share_metrics: bool = False,
        record_dir: File | None = None,
    ) -> None:
        route = find_route(
            address,
            credentials=credentials,
            tls=tls,
            ca_file=ca_file,
            cert_file=cert_file,
            key_file=key_file,
            token=token,
            insecure=insecure,
        )
        check_compression(compression)
        lora_first.check_rank(lora_rank)
        self._lora_rank = lora_rank
        self.address = route.address
        self.names = tuple(_own_names(_names(name, names), route))
        # A daemon that knows who is calling lets it use no other name.
        self._watcher = self.names[0] if self.names and (route.token or route.tls) else _NAMELESS
        self._compression = compression
        signer = Signer.read(route.tls.key) if route.tls and route.tls.key else None
        policy = Policy(secure_aggregation, min_group, max_range, max_weight_share, share_metrics, signer)
        if peers is not None:
            policy.pin(peers, self.names, route.key_path, record_dir)
        base = base if base is None or isinstance(base, str) else fingerprint(base)
        self._session = Session(
            Connection(route, patience),
            Store(state_dir),
            base=base,
            progress=progress,
            names=len(self.names),
        )
        self._masking = Masking(self._session, policy, len(self.names))
        self._sites = {name: Site(self._session, name, self._masking) for name in self.names}
        self._has_pushed = False  # through `push`, since the last pull
        self._run: Run | None = None  # the last that `runs` gave

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        who = repr(self.names[0]) if len(self.names) == 1 else f"with {len(self.names)} names"
        return f"<Client {who} of {self.address}>"

    def close(self) -> None:
        """Calls that other threads are in raise Error."""
        self._session.close()
        self._masking.close()
        if self._run:
            self._run._client._masking.close()

    def init(self, tensors: Tensors, metadata: Mapping[str, str] | None = None) -> bool:
        """Supplies version 0 to a daemon that has no model, and returns True.

        If it has one, returns False, or raises Refused if a name, type or shape differs. Local tensors are
        never sent, and may have any shape.
        """
        session, adapter = self._session, adapt(tensors)
        own = InitialModel.read(tensors, metadata)
        session.check_daemon()
        if own.state_keys:
            own.check_patterns(session.patterns_for_first_model())
        model = lora_first.as_first(adapter, own, self._lora_rank, session)
        try:
            result = self._send_initial(model)
        except Refused as refused:
            if refused.reason not in _DIFFERENT_MODEL or session.status().state == "empty":
                raise
            # The first site may have wrapped other blocks, or have had another LoRA rank.
            roles = session.roles()
            run = session.outline()
            spare = {name: spec for name, spec in run.specs.items() if adapter.does_without(name)}
            renamed = lora_first.as_later(adapter, own, run).renamed(roles).with_stand_ins(spare)
            if renamed.shapes() == model.shapes():
                roles.add_remedy(refused, model.values)
                raise
            result = self._send_initial(renamed)
        session.adopt(result.run_id)
        session.check_base()
        if not result.supplied:
            self._fit(adapter, own.values)
        elif self._lora_rank is None:
            lora_first.announce_rank(own, session)
        if session.may_have_local():
            session.keep_initial_local(own.values)
        return bool(result.supplied)

    def rounds(self, evaluate: Evaluate | None = None) -> Iterator[Task]:
        """Yields a task for each round in which a name has not been counted, and ends with the run.

        `evaluate` is called between tasks for each version that the daemon wants evaluated, and returns a
        weight and metrics.
        """
        if not self._sites:
            raise ValueError(
                'only a client with a name can take part in rounds: Client(address, name="site-a")'
            )
        return iter(
            Rounds(self._session, self._masking, list(self._sites.values()), self._compression, evaluate)
        )

    def runs(self) -> Iterator[Run]:
        """Yields the run that is under way, and then each that an admin starts. It waits, and has no end."""
        return runs(self)

    def push(
        self,
        tensors: Tensors,
        *,
        weight: SupportsFloat,
        round: int | None = None,
        delta: bool = False,
        metrics: Mapping[str, SupportsFloat] | None = None,
        compression: Compression = None,
        name: str | None = None,
    ) -> Receipt:
        """Sends one update, and raises Refused unless it counts. `name` chooses among the client's `names`.

        With no `round`, a Model is for the round after its version, and other full weights are for the round
        after the version that this client last pulled. Anything else is for the open round.
        """
        site = self._site(name)
        check_compression(compression)
        compression = compression or self._compression
        values = named(adapter := adapt(tensors))
        self._session.check_daemon()
        self._session.check_base()
        values = self._fit(adapter, values)
        pulled = None
        if round is None:
            is_full = not delta and number(weight) != 0 and _has_dense(values)
            pulled = self._session.pulled_version if is_full and not isinstance(tensors, Model) else None
            round = self._round_for(tensors) if pulled is None else pulled + 1
        elif round < 1:
            raise ValueError(f"rounds count from 1, got {round}")
        offer = Offer(round, values, number(weight), usable_metrics(metrics), delta, compression)
        self._has_pushed = True
        try:
            return self._send(site, offer)
        except Refused as refused:
            if pulled is not None and refused.reason in ("stale_round", "already_counted"):
                refused.args = (
                    f"{refused}. This client last pulled version {pulled}, so these weights are for round "
                    f"{round}: pull the newest version and train on that, or give round= to send them anyway",
                )
            raise

    def pull(
        self, version: int | None = None, *, tensors: Iterable[str] | None = None, since: Model | None = None
    ) -> Model:
        """The newest version or the one given, which is waited for if it is still to come.

        Fetches only the named `tensors`, or else only what has changed `since` an earlier Model.
        """
        chosen = [] if tensors is None else list(tensors)
        if tensors is not None and (not chosen or isinstance(tensors, str)):
            raise ValueError(f"expected a list of tensors' names, or None for all, got {tensors!r}")
        self._session.check_base()
        held = None if since is None else since._snapshot
        self._masking.finish(before=(version or 0) + 1)
        if version is None and self._has_pushed:
            version = self._version_being_published()
        session = self._session
        snapshot = session.pull(version, chosen) if chosen else session.held.pull(version, held)
        self._masking.note_pulled(snapshot, is_whole=not chosen)
        self._has_pushed = False
        self._session.pulled_version = snapshot.version
        if chosen:
            return Model(dataclasses.replace(snapshot, is_partial=True), shared=False)
        return Model(self._session.with_tokenizer(snapshot), shared=False)

    def final_model(self) -> Model:
        """The run's last version. Waits for the run to finish."""
        self._session.check_base()
        return self._final_model(None)

    def _final_model(self, heard: int | None) -> Model:
        """If the run is under way, it gives the version `heard`, or with None waits for the end."""
        self._masking.finish()
        request = pb.WaitRequest(client=self._watcher, after_round=LAST_ROUND, no_wait=heard is not None)
        while (response := self._session.wait(request)) is None and heard is None:
            request.no_wait = False
        version = response.finished.version if response else heard
        assert version is not None
        snapshot = self._session.hold(version, may_use_disk=True)
        model = Model(self._session.with_tokenizer(snapshot), shared=True)
        self._session.pulled_version = version
        return model

    def best_model(self) -> Model:
        """The version with the best evaluation so far. After the run, waits for its last evaluations."""
        version = self._settled_status().best_version
        if version is None:
            raise Error(
                "no version is the best yet: the daemon needs --keep-best METRIC:max or METRIC:min, and "
                "clients that report the metric through rounds(evaluate=...)"
            )
        return self.pull(version)

    def status(self) -> Status:
        return read_status(self._session.status())

    def traffic(self) -> Traffic:
        """The bytes that this client has sent and received so far, for all its names and runs."""
        return self._session.connection.traffic()

    def history(self, per_client: bool = False) -> History:
        """Every published round and concluded evaluation, and if asked, each client's part in them.

        After the run, waits for its last evaluations.
        """
        self._settled_status()
        request = pb.HistoryRequest(per_client=per_client)
        rows = self._session.connection.ask("GetHistory", request, pb.HistoryResponse, single=False)
        return read_history(rows)

    def _fit(self, adapter: Adapter, values: dict[str, Any]) -> dict[str, Any]:
        """As `for_push`. Most models have nothing to compare, which saves fetching the run's header."""
        if not adapter.metadata() and not has_factors(values):
            return values
        self._session.roles()  # refuses if there is no model
        return for_push(adapter, values, self._session.outline())

    def _send(self, site: Site, offer: Offer) -> Receipt:
        if self._session.is_secure and offer.weight:
            self._session.roles()  # refuses if there is no model
            task = site.masked.find_task(offer.round)
            self._masking.check_pulled(offer.round - 1)
            return site.masked.push(offer, task, self._base_of(offer.round))
        model: Snapshot | None = None
        if has_feedback(offer.compression) and not offer.delta:
            model = self._base_of(offer.round)
        elif offer.compression:
            model = self._session.outline()  # a frozen tensor would not come through unchanged
        return site.push(offer, model, keep=False)

    def _send_initial(self, model: InitialModel) -> Message:
        session, payload = self._session, model.encode()
        header = payload.header
        header.client, header.takes_roles = next(iter(self.names), _NAMELESS), True
        if session.is_for_one_run:
            header.run_id = session.run_id
        if session.base:
            header.metadata[METADATA_KEY] = session.base
        with session.progress("sending the first model") as progress:
            return _upload.init(session.connection, header, payload.pieces, progress)

    def _version_being_published(self) -> int | None:
        """A pull just after the push that closed a round would get a version that is about to be stale.

        A relay's version depends on other sites, so it is not waited for.
        """
        status = self._session.status()
        return (
            status.version + 1 if status.state == "publishing" and not status.HasField("upstream") else None
        )

    def _base_of(self, round: int) -> Snapshot:
        try:
            return self._session.hold(round - 1, may_use_disk=True)
        except Refused as refused:
            if refused.reason != "not_found" or round > self._session.status().version:
                raise
            raise Refused(
                f"round {round} has closed, and its model is no longer kept", "stale_round"
            ) from None

    def _settled_status(self) -> Status:
        """The daemon bounds this wait, by --evaluate-timeout."""
        while (status := self.status()).state == "finished" and status.evaluating:
            time.sleep(_SETTLING_INTERVAL)
        return status

    def _site(self, name: str | None) -> Site:
        if not self._sites:
            raise ValueError('only a client with a name can push: Client(address, name="site-a")')
        if name is None and len(self._sites) == 1:
            name = self.names[0]
        if name not in self._sites:
            raise ValueError(f"expected name= to be one of this client's names, got {name!r}")
        return self._sites[name]

    def _round_for(self, tensors: Tensors) -> int:
        """Fixed before the first attempt, so that a later one cannot count in another round."""
        if isinstance(tensors, Model):
            self._session.adopt(tensors.run_id)
            return tensors.version + 1
        status = self._session.status()
        self._session.adopt(status.run_id)
        return int(status.open_round or status.version + 1)
