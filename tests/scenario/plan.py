"""Draws a topology and a legal set of options. Options are named as keywords of the harness's Daemon."""

from dataclasses import dataclass
from typing import Any

ROOT_NAMES = tuple("abcdefg")  # seven raw sites, which is as many as Bulyan needs
RELAY_NAMES = ("r1", "r2", "r3")
RELAY = "relay"  # its name at its parent
SOLO = "solo"  # a stock site with one name, behind the relay if there is one
CROWD = ("crowd-1", "crowd-2")  # one stock client with two names
MASKERS = ("m1", "m2", "m3")  # further stock sites, each with one name, under --secure-aggregation
FP8 = "base.codes"  # a tensor that the model has if the plan freezes it

ROBUST_RULES = ("median", "trimmed-mean", "krum", "multi-krum", "bulyan")
FEWEST_UPDATES = {"krum": 5, "multi-krum": 5, "bulyan": 7}  # with one Byzantine site
EPSILON_PER_ROUND = 5.5e11  # of the noise below, which is small enough to leave the mean checkable


@dataclass(frozen=True)
class Plan:
    topology: str  # "single", "relay" or "cluster"
    fixed: dict[str, Any]  # options that never change in a run
    adjustable: dict[str, Any]
    process: dict[str, Any]  # options that concern only one process
    at_relay: dict[str, Any]
    secure: bool  # TLS and enrolled sites
    shares_records: bool
    in_file: bool  # the options go into a YAML file
    client_supplies_model: bool
    large_model: bool  # too large for an update to stay in the journal's log
    half_type: str
    compression: str | None  # of the stock sites
    exits_when_done: bool

    @property
    def options(self):
        return self.fixed | self.adjustable

    @property
    def has_fp8(self):
        return FP8 in self.fixed.get("freeze", ())

    @property
    def is_masked(self):
        """Only stock sites can mask, so such a plan has more of them, and raw sites can only abstain."""
        return "secure_aggregation" in self.fixed


def maybe(rng, chance, **options):
    return options if rng.random() < chance else {}


def draw_plan(rng):
    topology = rng.choices(["single", "relay", "cluster"], [6, 2, 2])[0]
    fixed = _draw_fixed(rng, topology)
    if (
        topology == "single"
        and fixed["aggregator"] == "fedavg"
        and not fixed.keys() & {"mode", "reproducible"}
    ):
        fixed |= maybe(rng, 0.3, secure_aggregation=True)
    if fixed["aggregator"] not in ("external", "lora"):
        fixed |= maybe(rng, 0.25, download_compression="int8")
    if rng.random() < 0.25:
        fixed["freeze"] = [*fixed.get("freeze", []), FP8]
    adjustable = (
        draw_size(rng, fixed)
        | draw_tuning(rng, fixed)
        | _draw_selection(rng, fixed)
        | _draw_evaluation(rng, topology, fixed)
        | {"rounds": rng.choice([0, 3, 6, 12]), "set": ["lr=0.5"]}
        | maybe(rng, 0.7, keep_versions=rng.choice([0, 2, 3]))
    )
    return Plan(
        topology=topology,
        fixed=fixed,
        adjustable=adjustable,
        process=_draw_process(rng),
        at_relay=_draw_relay(rng) if topology == "relay" else {},
        secure=rng.random() < 0.2,
        shares_records=rng.random() < 0.3,
        in_file=rng.random() < 0.2,
        client_supplies_model=rng.random() < 0.5,
        # Yogi's step jumps where v equals D², and among so many values rounding would decide a few such ties.
        large_model=rng.random() < 0.1 and fixed.get("optimizer") != "yogi",
        half_type=rng.choice(["F16", "BF16"]),
        compression=_draw_compression(rng, fixed["aggregator"]),
        exits_when_done=topology == "single" and rng.random() < 0.05,
    )


def _draw_fixed(rng, topology):
    rules = {
        "single": ["fedavg"] * 7 + [*ROBUST_RULES, "scaffold", "fednova", "external", "lora"],
        "relay": ["fedavg"],
        "cluster": ["fedavg", "fedavg", "scaffold", "fednova"],
    }
    rule = rng.choice(rules[topology])
    options = {"aggregator": rule}
    options |= maybe(rng, 0.5, optimizer=rng.choice(["momentum", "nesterov", "adam", "yogi", "adagrad"]))
    options |= maybe(rng, 0.4, freeze=[rng.choice(["embedding.*", "output.*"])])
    options |= maybe(rng, 0.4, local=["head.*"])
    options |= maybe(rng, 0.2, statistics=["*.running_var", "bias"])
    if rule == "lora":  # it takes no optimiser and no clip
        options.pop("optimizer", None)
    elif topology != "relay":
        options |= maybe(rng, 0.3, clip_norm=rng.choice([0.3, 0.6, 5]))

    mode = (
        rng.choice(["sync", "sync", "async", "private"])
        if (topology, rule) == ("single", "fedavg")
        else "sync"
    )
    if mode == "private":
        options.pop("statistics", None)
        private = {"clip_norm": 0.5, "dp_noise": 1e-6, "local": ["head.*", "*.running_var"]}
        return options | private | maybe(rng, 0.5, dp_delta=1e-6)
    if topology != "relay" and rule not in ROBUST_RULES:
        options |= maybe(rng, 0.3, max_weight=20)
    if mode == "async":
        return options | {"mode": "async"} | maybe(rng, 0.5, staleness_exponent=rng.choice([0, 1]))
    if rule in ("fedavg", "scaffold", "fednova", "median", "trimmed-mean") and rng.random() < 0.2:
        return options | {"reproducible": True}
    return options | (maybe(rng, 0.2, accumulate="f32") if rule == "fedavg" else {})


def draw_size(rng, fixed):
    """The size of a round, its quorum and its timeout."""
    fewest = 3 if "secure_aggregation" in fixed else FEWEST_UPDATES.get(fixed["aggregator"], 1)
    size = rng.randint(fewest, min(fewest + 3, len(ROOT_NAMES)))
    return {
        "clients_per_round": size,
        "min_clients": rng.randint(fewest, size),
        "round_timeout": rng.choice([0.1, 0.3, 600]),
    }


def draw_rate(rng, optimizer):
    return rng.choice([0.5, 0.7, 1] if optimizer in ("momentum", "nesterov") else [0.03, 0.07])


def draw_tuning(rng, fixed):
    """The adjustable numbers of the run's rule, optimiser and mode."""
    rule, optimizer = fixed["aggregator"], fixed.get("optimizer")
    options = {}
    if optimizer:
        options |= maybe(rng, 0.7, server_lr=draw_rate(rng, optimizer))
        options |= maybe(rng, 0.5, beta1=rng.choice([0, 0.5, 0.8]))
    if optimizer in ("adam", "yogi"):
        options |= maybe(rng, 0.5, beta2=rng.choice([0.5, 0.9]))
    if optimizer in ("adam", "yogi", "adagrad"):
        # A small tau would magnify a private run's noise beyond the reference's tolerance.
        options |= maybe(rng, 1 if "dp_noise" in fixed else 0.5, tau=rng.choice([0.1, 0.2]))
    if optimizer == "adam":
        options |= maybe(rng, 0.5, bias_correction=True)
    if rule == "trimmed-mean":
        options |= maybe(rng, 0.7, trim_fraction=rng.choice([0.25, 0.4]))
    if rule in FEWEST_UPDATES:
        options |= maybe(rng, 0.5, byzantine=rng.choice([0, 1]))
    if rule == "multi-krum":
        options |= maybe(rng, 0.5, krum_keep=rng.choice([2, 3]))
    if rule == "scaffold":
        options |= {"population": rng.choice([10, 20])}
    if fixed.get("mode") == "async":
        options |= maybe(rng, 0.7, max_staleness=rng.choice([1, 2, 4]))
    if "secure_aggregation" in fixed:
        options |= {"secure_timeout": rng.choice([0.5, 1]), "secure_range": 4}
    if "dp_noise" in fixed:
        options |= {"dp_epsilon": rng.choice([5.5, 40.5]) * EPSILON_PER_ROUND}
    return options


def _draw_selection(rng, fixed):
    if fixed.get("mode") == "async":
        return {}
    options = maybe(rng, 0.15, hold=True)
    if rng.random() < 0.25:
        options |= rng.choice([{"cohort": True}, {"roster": True, "seed": rng.randrange(100)}])
        options |= {"over_select": rng.choice([1, 1.5]), "abandon_after": rng.choice([0.2, 0.5])}
    return options


def _draw_evaluation(rng, topology, fixed):
    options = maybe(rng, 0.3, evaluate_every=2) | maybe(rng, 0.5, evaluate_timeout=0.3)
    if "dp_noise" not in fixed and rng.random() < 0.4:
        options["keep_best"] = rng.choice(["loss:min", "loss:max"])
        if topology != "cluster" and rng.random() < 0.5:
            options |= {"stop_after_stalled": rng.choice([1, 2])} | maybe(rng, 0.5, min_improvement=0.1)
    return options


def _draw_process(rng):
    return (
        {"threads": rng.choice([1, 2, 3])}
        | maybe(rng, 0.3, durability="round")
        | maybe(rng, 0.3, kernel_backend=rng.choice(["blas", "simd", "reference"]))
        | maybe(rng, 0.3, memory_budget="1MiB")
        | maybe(rng, 0.3, memory_limit="896MiB")  # enough for any plan; Node.start pages every array
        | maybe(rng, 0.2, disk_budget="16MiB")
        | maybe(rng, 0.3, norms=rng.choice(["exact", "off"]))
        | maybe(rng, 0.1, trace=True)
        | maybe(rng, 0.1, cost_log=True, cost_measurements="wall,cpu,queue")
        | maybe(rng, 0.1, cost_accessors="none")
        | maybe(rng, 0.2, log_level="debug", log_format=rng.choice(["text", "json"]))
    )


def _draw_relay(rng):
    size = rng.randint(1, len(RELAY_NAMES))
    return (
        {
            "clients_per_round": size,
            "min_clients": rng.randint(1, size),
            "round_timeout": rng.choice([0.1, 600]),
        }
        | maybe(rng, 0.3, clip_norm=0.5)
        | maybe(rng, 0.3, max_weight=20)
        | maybe(rng, 0.2, cohort=True, abandon_after=0.3)
        | maybe(rng, 0.5, keep_versions=2)
    )


def _draw_compression(rng, rule):
    if rule == "scaffold":  # its control variates would be rounded, and the reference does not model that
        return None
    if rule == "lora":  # stock sites compress deltas, and factors travel as values
        return None
    return rng.choice([None, "int8", "int4"] if rule in ROBUST_RULES else [None, "int8", "int4", "top-k"])
