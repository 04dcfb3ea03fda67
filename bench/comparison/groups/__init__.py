"""The groups of measurements, in the order in which they run. Each is imported only in its own process."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Group:
    function: str
    time_limit: float  # seconds, at the default --repeats
    about: str
    slow: bool = False  # it may need many minutes, so to reach the limit is a finding and not a fault

    @property
    def entry(self) -> str:
        return f"{__name__}.{self.function}"


GROUPS = {
    "folds": Group("folds:measure", 180, "the kernels, beside memory, the peers' functions and NumPy"),
    "rules": Group("rules:measure", 240, "median, trimmed mean and Krum, beside Flower's functions"),
    "ingest": Group("transfers:ingest", 180, "A from the C generator, beside bare TCP and the disk"),
    "tls": Group("transfers:tls", 120, "A over TLS, beside a bare OpenSSL sink"),
    "slow": Group(
        "slow_links:measure", 300, "F in the clear and over TLS, beside sinks on the same slow links"
    ),
    "latency": Group("transfers:latency", 120, "the delay to a new model, and of a small request under A"),
    "shapes": Group("transfers:shapes", 150, "B, and E beside the same bytes in one tensor"),
    "small": Group("small:measure", 150, "C, beside grpcio servers that discard it"),
    "python": Group("rounds:of_fedagg", 240, "whole rounds of A and D, with Python clients"),
    "flower": Group("rounds:of_start_server", 300, "first rounds of A, through Flower's start_server"),
    "flare": Group("flare:measure", 400, "first rounds of A, through NVIDIA FLARE's simulator"),
    "secure": Group("secure:beside_plain", 900, "secure rounds of A beside plain ones, and with dropouts"),
    "large": Group("large:fedavg", 900, "a 5 GB model in 512 MiB of memory, beside the disk alone"),
    "adam": Group("large:adam", 900, "the same model with Adam"),
    "median": Group("large:median", 900, "the same model with the median"),
    "accounting": Group("options:accounting", 150, "the cost of cost accounting, on A and C"),
    "threads": Group("options:threads", 150, "one thread against two, on A and C"),
    "idle": Group("idle:measure", 90, "the time to be ready, and the memory of a daemon with nothing to do"),
    "replicas": Group("cluster:durable", 400, "the CPU of three replicas with A each, beside one daemon's"),
    "volatile": Group("cluster:volatile", 300, "the same under --durability round"),
    "crowded": Group("cluster:crowded", 400, "the same when all three are sent their updates at once"),
    "claims": Group("cluster:claims", 150, "C through three replicas and etcd"),
    "leader": Group("cluster:leader", 240, "what each replica costs the leader, with A's model"),
    "superlink": Group(
        "superlink:measure", 900, "first rounds of A, through Flower's SuperLink and SuperNodes", slow=True
    ),
    "secaggplus": Group(
        "secure:beside_flower", 1800, "secure rounds of a quarter of A, beside Flower's SecAgg+", slow=True
    ),
}
