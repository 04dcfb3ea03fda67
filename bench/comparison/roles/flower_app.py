"""The ServerApp and the ClientApp, which Flower's own processes load.

The model travels as one array. Flower sends each array as two or more objects, with an HTTP request for each
on every hop, and with ResNet-50's 161 tensors those requests would take most of the round.
"""

import time
from pathlib import Path

from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from ..processes import Usage
from ..updates import Updates, weight
from .logbook import Logbook

server_app = ServerApp()
client_app = ClientApp()


def _updates(context: Context) -> Updates:
    return Updates(Path(str(context.run_config["folder"])))


def _record(updates: Updates, round: int, client: int) -> ArrayRecord:
    return ArrayRecord({"values": Array(updates.flat(round, client))})


@server_app.main()
def serve(grid: Grid, context: Context) -> None:
    updates = _updates(context)
    logbook, clients = Logbook(updates), len(updates.clients)
    while len(list(grid.get_node_ids())) < clients:
        time.sleep(0.5)

    def hand_over(version: int, model: ArrayRecord) -> None:
        logbook.hand_over(version, Usage.of(int(context.run_config["superlink"])), model.to_numpy_ndarrays)

    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    strategy.start(grid, _record(updates, 0, 0), num_rounds=1, evaluate_fn=hand_over)


@client_app.train()
def train(message: Message, context: Context) -> Message:
    updates, client = _updates(context), int(context.node_config["client"])
    assert message.content.array_records["arrays"].pop("values").numpy().size == updates.workload.values
    metrics = MetricRecord({"num-examples": weight(client)})
    return Message(RecordDict({"arrays": _record(updates, 1, client), "metrics": metrics}), reply_to=message)
