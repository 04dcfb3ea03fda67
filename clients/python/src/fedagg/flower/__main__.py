"""Runs a Flower app against a fedagg daemon: as one node, or as several in this process."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import tomllib
from flwr.app import UserConfig, UserConfigValue

from .. import Client, Error, History, Server
from . import Plan, Project, run
from ._arrays import Arrays
from ._differences import log
from ._secagg import has_secagg_mod
from ._settings import as_flags

PATTERN_OPTIONS = ("statistics", "local", "freeze")
SITE_LIMITS = {"min_group": int, "max_range": float, "max_weight_share": float}
SETTING = re.compile(r"""([^\s=]+)=("[^"]*"|'[^']*'|\S+)""")


def parse_value(text: str) -> UserConfigValue:
    with contextlib.suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}")["value"]
        if isinstance(value, bool | int | float | str):
            return value
    return text


def settings(text: str) -> list[tuple[str, UserConfigValue]]:
    """Reads `lr=0.1 data="my folder"`, as Flower's own options of the same names do."""
    if SETTING.sub("", text).strip():
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE pairs with spaces between, and got {text!r}")
    return [(key, parse_value(value)) for key, value in SETTING.findall(text)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m fedagg.flower", description=__doc__)
    parser.add_argument("app", help="a folder with a pyproject.toml, or module:attribute")
    parser.add_argument("--server", metavar="HOST:PORT", help="without it, --simulate starts a daemon")
    parser.add_argument(
        "--credentials", metavar="FILE", help="be the node that this file names, at the server that it names"
    )
    parser.add_argument("--key-file", metavar="FILE", help="the node's key, if it used `fedagg keygen`")
    parser.add_argument("--tls", action="store_true", help="use TLS with the system's CAs")
    parser.add_argument("--ca-file", metavar="FILE", help="use TLS, and trust these CAs too")
    parser.add_argument("--peers", metavar="FILE", help="pin this node to the list from `fedagg peers`")
    parser.add_argument("--secure-aggregation", action="store_true", help="never send an unmasked update")
    parser.add_argument(
        "--share-metrics", action="store_true", help="with --peers, send metrics all the same"
    )
    parser.add_argument("--record-dir", metavar="DIR", help="with --peers, where to record what was masked")
    for name, kind in SITE_LIMITS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N", help="as in fedagg push")
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--name", help="be one node, with this name")
    who.add_argument("--simulate", type=int, metavar="N", help="be N nodes, each with its partition-id")
    for flag, meaning in [("--node-config", "Context.node_config"), ("--run-config", "Context.run_config")]:
        parser.add_argument(
            flag, type=settings, action="extend", default=[], metavar="'KEY=VALUE ...'", help=f"for {meaning}"
        )
    parser.add_argument("--no-serverapp", action="store_true", help="do not read the ServerApp's settings")
    parser.add_argument("--rounds", type=int, help="for a daemon started here (the ServerApp's number, or 3)")
    for name in PATTERN_OPTIONS:
        parser.add_argument(
            f"--{name}",
            action="append",
            metavar="PATTERN",
            help="for a daemon started here, as in fedagg serve",
        )
    parser.add_argument(
        "--accept",
        action="append",
        default=[],
        metavar="NAME",
        help="run despite this difference from Flower",
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="the final model, as safetensors")
    options = parser.parse_args()
    if options.simulate is not None and options.simulate < 1:
        parser.error("--simulate needs at least one node")
    if options.simulate is None:
        options.credentials = options.credentials or os.environ.get("FEDAGG_CREDENTIALS") or None
    elif options.credentials:
        parser.error("--credentials is for one node, so it cannot be combined with --simulate")
    if options.name is None and not (options.simulate or options.credentials):
        parser.error("give --credentials, --name or --simulate")
    if options.key_file and not options.credentials:
        parser.error("--key-file needs --credentials")
    if options.name is not None and not (options.server or options.credentials):
        parser.error("--name needs --server")
    for name in ("rounds", *PATTERN_OPTIONS):
        if getattr(options, name) is not None and (options.server or options.credentials):
            parser.error(f"with --server or --credentials, give --{name} to the daemon")
    return options


def node_configs(options: argparse.Namespace) -> dict[str, UserConfig]:
    given = dict(options.node_config)
    if options.simulate is None:
        return {} if options.name is None else {options.name: given}
    return {
        f"node-{number}": {"partition-id": number, "num-partitions": options.simulate} | given
        for number in range(options.simulate)
    }


def print_metrics(number: int, kind: str, metrics: Mapping[str, Any] | None) -> None:
    numbers = sorted((name, value) for name, value in (metrics or {}).items() if isinstance(value, Real))
    if numbers:
        print(f"Round {number} {kind}:", *(f"{name}={value:.4g}" for name, value in numbers))


def print_history(history: History) -> None:
    rows = [(summary.round, "train", summary.metrics) for summary in history.rounds]
    rows += [(evaluation.version, "evaluate", evaluation.metrics) for evaluation in history.evaluations]
    for number, kind, metrics in sorted(rows, key=lambda row: row[0]):
        print_metrics(number, kind, metrics)


@contextlib.contextmanager
def start_daemon(options: argparse.Namespace, plan: Plan, names: Collection[str]) -> Iterator[Server]:
    chosen = plan.server_options(len(names)) | {name: getattr(options, name) for name in PATTERN_OPTIONS}
    chosen["rounds"] = options.rounds or chosen["rounds"]
    if options.secure_aggregation:
        chosen["secure_aggregation"] = True
    if plan.options:
        log.warning("fedagg.flower: the daemon runs %s as %s", plan.strategy, as_flags(plan.options))
    if plan.strategy and not options.save:
        log.warning(
            "fedagg.flower: the ServerApp's code after its rounds does not run; --save keeps the model"
        )
    with tempfile.NamedTemporaryFile("w", prefix="fedagg-roster-") as roster:
        if chosen["clients_per_round"] < len(names):
            print(*names, sep="\n", file=roster, flush=True)
            chosen |= {"roster": roster.name, "over_select": 1}
        with Server(**chosen) as server:
            yield server


def take_part(options: argparse.Namespace) -> None:
    project = Project.load(options.app, server_app=not options.no_serverapp)
    run_config = project.run_config | dict(options.run_config)
    plan = (
        Plan.of(project.server_app, run_config, accept=options.accept)
        if project.server_app
        else Plan(accepted=options.accept)
    )
    options.secure_aggregation |= has_secagg_mod(project.client_app)
    nodes = node_configs(options)
    is_server = not (options.server or options.credentials)
    evaluate_fn = None if "evaluate_fn" in options.accept else plan.evaluate_fn
    if evaluate_fn and not is_server:
        log.warning(
            "fedagg.flower: the server's evaluate_fn does not run at a site; pull a version to evaluate it"
        )

    def evaluate(version: int, arrays: Arrays) -> None:
        assert evaluate_fn
        print_metrics(version, "evaluate_fn", evaluate_fn(version, arrays))

    with contextlib.ExitStack() as stack:
        address = (
            stack.enter_context(start_daemon(options, plan, nodes)).address if is_server else options.server
        )
        client = Client(
            address,
            names=list(nodes),
            credentials=options.credentials,
            key_file=options.key_file,
            tls=options.tls,
            ca_file=options.ca_file,
            secure_aggregation=options.secure_aggregation,
            peers=options.peers,
            share_metrics=options.share_metrics,
            record_dir=options.record_dir,
            **{name: limit for name in SITE_LIMITS if (limit := getattr(options, name)) is not None},
        )
        stack.enter_context(client)
        node_config = nodes.__getitem__ if options.simulate else dict(options.node_config)
        model = run(
            project.client_app,
            client,
            node_config=node_config,
            run_config=run_config,
            plan=plan,
            on_version=evaluate if evaluate_fn and is_server else None,
        )
        if options.save:
            model.save(options.save)
        if options.simulate:
            print_history(client.history())
            if privacy := client.status().privacy:
                print(f"Privacy spent: epsilon={privacy.epsilon:.4g} at delta={privacy.delta:g}")


def main() -> None:
    try:
        take_part(parse_options())
    except Error as error:
        sys.exit(f"fedagg.flower: {error}")


if __name__ == "__main__":
    main()
