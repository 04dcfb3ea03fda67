"""Flower's own server and strategies, with a grid that hands their messages straight to a ClientApp."""

import contextlib
import copy
import types

from flwr.app import Context, RecordDict


class DirectGrid:
    run = types.SimpleNamespace(run_id=1)

    def __init__(self, client_app, nodes, run_config):
        self.client_app = client_app
        self.contexts = {
            10 + number: Context(
                1, 10 + number, {"partition-id": number, "num-partitions": nodes}, RecordDict(), run_config
            )
            for number in range(nodes)
        }

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, timeout=None):
        return [
            self.client_app(copy.deepcopy(message), self.contexts[message.metadata.dst_node_id])
            for message in messages
        ]


def run_under_flower(server_app, client_app, nodes, run_config):
    # Flower's runtime sets these before it starts a ServerApp. The oldest supported Flower has none.
    with contextlib.suppress(ImportError):
        from flwr.supercore.task_identity import TaskIdentity

        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    grid = DirectGrid(client_app, nodes, run_config)
    server_app(grid, Context(1, 1, {}, RecordDict(), run_config))
