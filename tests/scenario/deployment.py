"""The daemons of a story: one, a parent and its relay, or three replicas."""

import contextlib
import functools
import json
import types
import uuid

import fedagg
import grpc

from tests.durability.support import faulty
from tests.harness import Client, Daemon, Refused, pb_grpc, run_cli, save_model
from tests.harness.process import reserve_port

from .model import METADATA
from .plan import CROWD, MASKERS, RELAY, RELAY_NAMES, ROOT_NAMES, SOLO

# A daemon comes back within milliseconds, and its callers should not wait a second to find out.
_CHANNEL_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 20),
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.enable_retries", 0),  # the sites retry by themselves, and note that they did
    ("grpc.use_local_subchannel_pool", 1),
]


def _run(*arguments):
    result = run_cli(*arguments)
    assert result.returncode == 0, result.stderr


class AdminClient(Client):
    """A Client that lasts across restarts. With a token it is an admin, and so may push under any name."""

    def __init__(self, address, token=None, ca_file=None):
        if ca_file:
            trust = grpc.ssl_channel_credentials(ca_file.read_bytes())
            self.channel = grpc.secure_channel(address, trust, _CHANNEL_OPTIONS)
        else:
            self.channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
        metadata = [("authorization", f"Bearer {token}")] if token else []
        calls = vars(pb_grpc.AggregatorStub(self.channel))
        self.stub = types.SimpleNamespace(
            **{name: functools.partial(call, metadata=metadata) for name, call in calls.items()}
        )

    def send(self, messages):
        """As Client.send, but a push may wait for long, and get heartbeats meanwhile."""
        *_, last = self.stub.Push(iter(messages), timeout=600)
        if last.HasField("refusal"):
            raise Refused(last.refusal)
        assert last.HasField("receipt")
        return last.receipt


class Node(Daemon):
    """A daemon on a port of its own. `names` are the raw sites that call it."""

    def __init__(self, folder, port, plan, names, keys, options):
        own = {"listen": f"127.0.0.1:{port}", "http": "off", "rounds": None}
        files = {name: folder / name for name in ("trace", "cost_log") if name in options}
        if keys:
            own |= {"tls_cert": keys / "server.pem", "tls_key": keys / "server.key"}
            own |= {"client_ca": keys / "ca.pem", "identities": keys / "identities"}
            own |= {"share_records": plan.shares_records}
        if plan.in_file:
            own["config"] = folder / "fedagg.yaml"
        super().__init__(folder, **{"model": None} | own | options | files)
        self.address, self.names, self.keys = own["listen"], names, keys

    def __str__(self):
        return self.folder.name

    def start(self, wrapper=(), **changes):
        """A story's model fits in any limit, so under one the test build pages every array regardless."""
        is_limited = (self.options | changes).get("memory_limit")
        super().start([*wrapper, *faulty(pages=1)] if is_limited else wrapper, **changes)

    def arguments(self, **changes):
        options = self.options | changes
        if "config" not in options:
            return super().arguments(**changes)
        given = {key.replace("_", "-"): value for key, value in options.items() if value is not None}
        on_command_line = {key: given.pop(key) for key in ("config", "check", "reset") if key in given}
        options["config"].write_text(json.dumps(given, indent=1, default=str))  # JSON is YAML
        return super().arguments(**dict.fromkeys(options) | on_command_line)

    @functools.cached_property
    def access(self):
        """The keywords with which a client calls this daemon as an admin. It must have started once."""
        if self.keys:
            token = json.loads((self.keys / "admin.credentials").read_text())["token"]
            return {"token": token, "ca_file": self.keys / "ca.pem"}
        token_file = self.state_dir / "admin.token"
        return {"token": token_file.read_text().strip()} if token_file.exists() else {}

    @functools.cached_property
    def link(self):
        return AdminClient(self.address, **self.access)

    def admin(self):
        return fedagg.Admin(self.address, patience=60, **self.access)

    def enroll(self, name, *flags):
        file = self.folder / f"{name}.credentials"
        _run("enroll", name, "--dir", self.keys, "--out", file, "--server", self.address, *flags)
        return file

    def __exit__(self, *_):
        if self.process:
            self.kill()
        if "link" in vars(self):
            self.link.close()


class Deployment(contextlib.ExitStack):
    """`roots` publish the run: one daemon, or a cluster's replicas. `relay` is None in other topologies."""

    def __init__(self, folder, plan, model, etcd_endpoints):
        super().__init__()
        self.folder, self.plan = folder, plan
        options = plan.options | plan.process
        if not plan.client_supplies_model:
            options["model"] = folder / "initial.safetensors"
            save_model(options["model"], model, METADATA)
        if "roster" in options:
            options["roster"] = self._write_roster()

        keys = self._make_keys("keys")
        if plan.topology == "cluster":
            options |= {"cluster": etcd_endpoints, "cluster_name": uuid.uuid4().hex}
            options |= {"cluster_lease": "2s", "away_limit": "2s", "etcd_compaction": "auto"}
            self.roots = [self._add(f"replica-{i}", ROOT_NAMES, keys, options) for i in (1, 2, 3)]
        else:
            self.roots = [self._add("root", ROOT_NAMES, keys, options)]
        self.relay = self._add_relay(self.roots[0]) if plan.topology == "relay" else None
        self.nodes = [*self.roots, self.relay] if self.relay else self.roots
        self.solo_credentials = self.nodes[-1].enroll(SOLO) if keys else None

    @property
    def names_at_root(self):
        maskers = MASKERS if self.plan.is_masked else ()
        return [*ROOT_NAMES, *CROWD, *maskers, RELAY if self.plan.topology == "relay" else SOLO]

    def start(self):
        for node in self.nodes:
            if not node.process:
                node.start()

    def _add(self, name, names, keys, options):
        return self.enter_context(
            Node(self.folder / name, reserve_port(self), self.plan, names, keys, options)
        )

    def _add_relay(self, parent):
        options = self.plan.at_relay | self.plan.process | {"durability": None}
        if parent.keys:
            options["upstream_credentials"] = parent.enroll(RELAY, "--relay")
        else:
            options |= {"upstream": parent.address, "upstream_name": RELAY}
        return self._add("relay", RELAY_NAMES, self._make_keys("relay-keys"), options)

    def _make_keys(self, name):
        if not self.plan.secure:
            return None
        _run("init", self.folder / name, "--host", "localhost")
        return self.folder / name

    def _write_roster(self):
        roster = self.folder / "roster.txt"
        roster.write_text("".join(f"{name}\n" for name in [*self.names_at_root, "never-comes"]))
        return roster
