"""The Python client of fedagg, a federated-learning aggregation daemon.

    with fedagg.Client(credentials="site-a.credentials") as client:
        for task in client.rounds():
            task.load_into(net)
            loss = train(net)
            task.push(net.state_dict(), weight=len(data), metrics={"loss": loss})
        final = client.final_model()
"""  # fmt: skip

from ._adapters import Adapter, register_adapter
from ._admin import Admin
from ._client import Client
from ._compression import Compression, TopK
from ._control import AuditEntry
from ._decoding import ClientUpdate
from ._errors import (
    BaseMismatch,
    CannotConnect,
    Closed,
    CredentialsError,
    Error,
    ModelMismatch,
    Refused,
    ServerError,
    SimulationError,
    StateError,
    Unavailable,
    Unsafe,
    UpdateWarning,
    WrongRun,
)
from ._experiments import RunSummary
from ._external import ClosedRound
from ._fednova import local_steps
from ._fingerprint import fingerprint
from ._history import ClientRecord, DiscardedSum, EvaluationSummary, GroupSummary, History, RoundSummary
from ._lora.factors import LoraFactors
from ._model import Model
from ._records import Cost, Privacy, Receipt, Replica, Status, Traffic
from ._release import __version__ as __version__
from ._runs import Run
from ._scaffold import Scaffold
from ._server import Server
from ._simulation.run import simulate
from ._sparse import Sparse
from ._steering import Turn
from ._task import EvaluationTask, Task

__all__ = [
    "Adapter",
    "Admin",
    "AuditEntry",
    "BaseMismatch",
    "CannotConnect",
    "Client",
    "ClientRecord",
    "ClientUpdate",
    "Closed",
    "ClosedRound",
    "Compression",
    "Cost",
    "CredentialsError",
    "DiscardedSum",
    "Error",
    "EvaluationSummary",
    "EvaluationTask",
    "GroupSummary",
    "History",
    "LoraFactors",
    "Model",
    "ModelMismatch",
    "Privacy",
    "Receipt",
    "Refused",
    "Replica",
    "RoundSummary",
    "Run",
    "RunSummary",
    "Scaffold",
    "Server",
    "ServerError",
    "SimulationError",
    "Sparse",
    "StateError",
    "Status",
    "Task",
    "TopK",
    "Traffic",
    "Turn",
    "Unavailable",
    "Unsafe",
    "UpdateWarning",
    "WrongRun",
    "fingerprint",
    "local_steps",
    "register_adapter",
    "simulate",
]
