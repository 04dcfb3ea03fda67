"""Runs a Flower app against a fedagg daemon: as one node, or as several in this process."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
from pathlib import Path

import tomllib
from flwr.app import UserConfig, UserConfigValue

from .. import Client, Error, History, Server
from . import Plan, Project, run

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
    parser.add_argument("--tls", action="store_true", help="use TLS with the system's CAs")
    parser.add_argument("--ca-file", metavar="FILE", help="use TLS, and trust these CAs too")
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--name", help="be one node, with this name")
    who.add_argument("--simulate", type=int, metavar="N", help="be N nodes, each with its partition-id")
    for flag, meaning in [("--node-config", "Context.node_config"), ("--run-config", "Context.run_config")]:
        parser.add_argument(
            flag, type=settings, action="extend", default=[], metavar="'KEY=VALUE ...'", help=f"for {meaning}"
        )
    parser.add_argument("--no-serverapp", action="store_true", help="do not read the ServerApp's settings")
    parser.add_argument("--rounds", type=int, help="for a daemon started here (the ServerApp's number, or 3)")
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
    if options.name is not None and not (options.server or options.credentials):
        parser.error("--name needs --server")
    if options.rounds is not None and (options.server or options.credentials):
        parser.error("with --server or --credentials, the daemon sets the rounds")
    return options


def node_configs(options: argparse.Namespace) -> dict[str, UserConfig]:
    given = dict(options.node_config)
    if options.simulate is None:
        return {} if options.name is None else {options.name: given}
    return {
        f"node-{number}": {"partition-id": number, "num-partitions": options.simulate} | given
        for number in range(options.simulate)
    }


def print_history(history: History) -> None:
    rows = [(summary.round, "train", summary.metrics) for summary in history.rounds]
    rows += [(evaluation.version, "evaluate", evaluation.metrics) for evaluation in history.evaluations]
    for number, kind, metrics in sorted(rows, key=lambda row: row[0]):
        if metrics:
            print(
                f"Round {number} {kind}:", *(f"{name}={value:.4g}" for name, value in sorted(metrics.items()))
            )


def take_part(options: argparse.Namespace) -> None:
    project = Project.load(options.app, server_app=not options.no_serverapp)
    run_config = project.run_config | dict(options.run_config)
    plan = Plan.of(project.server_app, run_config) if project.server_app else Plan()
    nodes = node_configs(options)
    with contextlib.ExitStack() as stack:
        address = options.server
        if not (address or options.credentials):
            server = Server(rounds=options.rounds or plan.rounds or 3, clients_per_round=len(nodes))
            address = stack.enter_context(server).address
        client = Client(
            address,
            names=list(nodes),
            credentials=options.credentials,
            tls=options.tls,
            ca_file=options.ca_file,
        )
        stack.enter_context(client)
        node_config = nodes.__getitem__ if options.simulate else dict(options.node_config)
        model = run(project.client_app, client, node_config=node_config, run_config=run_config, plan=plan)
        if options.save:
            model.save(options.save)
        if options.simulate:
            print_history(client.history())


def main() -> None:
    try:
        take_part(parse_options())
    except Error as error:
        sys.exit(f"fedagg.flower: {error}")


if __name__ == "__main__":
    main()
