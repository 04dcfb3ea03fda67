"""The ServerApp and the ClientApp, which Flower's own processes load."""

import time
from collections.abc import Mapping
from pathlib import Path

from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from ..updates import Array, Updates, weight
from .logbook import Logbook

server_app = ServerApp()
client_app = ClientApp()


def _updates(context: Context) -> Updates:
    return Updates(Path(str(context.run_config["folder"])))


def _record(arrays: Mapping[str, Array]) -> ArrayRecord:
    return ArrayRecord({name: FlowerArray(array) for name, array in arrays.items()})


@server_app.main()
def serve(grid: Grid, context: Context) -> None:
    updates = _updates(context)
    logbook, clients = Logbook(updates), len(updates.clients)
    while len(list(grid.get_node_ids())) < clients:
        time.sleep(0.5)

    def hand_over(version: int, model: ArrayRecord) -> None:
        server = int(context.run_config["superlink"])
        logbook.hand_over(version, server, lambda: {name: array.numpy() for name, array in model.items()})

    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    strategy.start(grid, _record(updates.initial()), num_rounds=updates.rounds, evaluate_fn=hand_over)


@client_app.train()
def train(message: Message, context: Context) -> Message:
    updates, client = _updates(context), int(context.node_config["client"])
    assert len(message.content.array_records["arrays"].to_numpy_ndarrays()) == len(updates.workload.shapes)
    round = int(str(message.content.config_records["config"]["server-round"]))
    metrics = MetricRecord({"num-examples": weight(client)})
    return Message(
        RecordDict({"arrays": _record(updates.dense(round, client)), "metrics": metrics}), reply_to=message
    )
