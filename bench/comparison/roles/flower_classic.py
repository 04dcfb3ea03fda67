"""Flower's start_server, or its clients. Usage: FOLDER ADDRESS server|clients"""

import os
import sys
from pathlib import Path

from flwr.client import NumPyClient, start_client
from flwr.common import NDArrays, Parameters, Scalar, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import ClientManager, ServerConfig, start_server
from flwr.server.strategy import FedAvg

from ..processes import Usage
from ..updates import Updates, weight
from .crowd import run_crowd
from .logbook import Logbook


class _MarkedFedAvg(FedAvg):
    def __init__(self, updates: Updates) -> None:
        clients = len(updates.clients)
        super().__init__(
            fraction_evaluate=0,
            min_fit_clients=clients,
            min_available_clients=clients,
            accept_failures=False,
            on_fit_config_fn=lambda round: {"round": round},
            initial_parameters=ndarrays_to_parameters(list(updates.initial().values())),
        )
        self._updates = updates

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        # Or their start would count in the first round.
        client_manager.wait_for(len(self._updates.clients), timeout=3600)
        return super().initialize_parameters(client_manager)

    def evaluate(self, server_round: int, parameters: Parameters) -> None:
        """Flower calls this with each new version. An `evaluate_fn` would cost it a decoding of the model."""
        Logbook(self._updates).hand_over(
            server_round, Usage.of(os.getpid()), lambda: parameters_to_ndarrays(parameters)
        )


class _Client(NumPyClient):
    def __init__(self, updates: Updates, number: int) -> None:
        self._updates, self._number = updates, number

    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, dict[str, Scalar]]:
        return (
            list(self._updates.dense(int(config["round"]), self._number).values()),
            weight(self._number),
            {},
        )


def main(folder: str, address: str, side: str) -> None:
    updates = Updates(Path(folder))

    def take_part(number: int) -> None:
        start_client(server_address=address, client=_Client(updates, number).to_client(), insecure=True)

    if side == "server":
        config = ServerConfig(num_rounds=1)
        start_server(server_address=address, config=config, strategy=_MarkedFedAvg(updates))
    else:
        run_crowd(take_part, updates.clients)


if __name__ == "__main__":
    main(*sys.argv[1:])
