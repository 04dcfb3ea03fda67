"""A ServerApp and a ClientApp with SecAgg+, in which every client is a neighbour of every other.

The model travels as one array, as in flower_app.
"""

import time
from pathlib import Path

from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, Scalar, ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import Grid, ServerApp

from ..processes import Usage
from ..updates import Updates, weight
from .logbook import Logbook


def _updates(context: Context) -> Updates:
    return Updates(Path(str(context.run_config["folder"])))


class _Client(NumPyClient):
    def __init__(self, context: Context) -> None:
        self._updates, self._number = _updates(context), int(context.node_config["client"])

    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, dict[str, Scalar]]:
        assert parameters[0].size == self._updates.workload.values
        return [self._updates.flat(1, self._number)], weight(self._number), {}


def _client(context: Context) -> Client:
    return _Client(context).to_client()


server_app = ServerApp()
client_app = ClientApp(_client, mods=[secaggplus_mod])


@server_app.main()
def serve(grid: Grid, context: Context) -> None:
    updates = _updates(context)
    logbook, clients = Logbook(updates), len(updates.clients)
    while len(list(grid.get_node_ids())) < clients:
        time.sleep(0.5)

    def hand_over(version: int, model: NDArrays, config: dict[str, Scalar]) -> None:
        logbook.hand_over(version, Usage.of(int(context.run_config["superlink"])), lambda: model)

    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=clients,
        min_available_clients=clients,
        initial_parameters=ndarrays_to_parameters([updates.flat(0, 0)]),
        evaluate_fn=hand_over,
    )
    # The least max_weight that fits gives Flower its best precision.
    protocol = SecAggPlusWorkflow(clients, 2 * clients // 3 + 1, max_weight=max(map(weight, updates.clients)))
    DefaultWorkflow(protocol)(grid, LegacyContext(context, ServerConfig(num_rounds=1), strategy))
