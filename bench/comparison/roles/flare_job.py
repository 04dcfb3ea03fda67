"""The two sides of a job for NVIDIA FLARE's simulator. It imports them by name, in processes of its own."""

import os
from pathlib import Path

from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import FLMetaKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg

from ..processes import Usage
from ..updates import Updates, weight
from .logbook import Logbook


class MarkedFedAvg(FedAvg):  # type: ignore[misc]  # FLARE has no types
    """The clients' processes are children of the server's, so only the server's own use is counted."""

    def __init__(self, folder: str) -> None:
        self._updates = Updates(Path(folder))
        super().__init__(num_clients=len(self._updates.clients), num_rounds=1, persistor_id="")

    def load_model(self) -> FLModel:
        # Or the clients' start would count in the first round.
        self.send_model_and_wait(task_name="greet", data=FLModel(params={"ready": 1}))
        model = FLModel(params={name: values.copy() for name, values in self._updates.initial().items()})
        Logbook(self._updates).hand_over(0, Usage.of_one(os.getpid()), list)
        return model

    def save_model(self, model: FLModel) -> None:
        Logbook(self._updates).hand_over(1, Usage.of_one(os.getpid()), lambda: model.params)


class Site(Executor):  # type: ignore[misc]
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._updates = Updates(Path(folder))

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort: Signal) -> Shareable:
        number = int(fl_ctx.get_identity_name().removeprefix("site-")) - 1
        received = FLModelUtils.from_shareable(shareable).params
        params = received if task_name == "greet" else self._updates.dense(1, number)
        assert len(received) == len(params)
        meta = {FLMetaKey.NUM_STEPS_CURRENT_ROUND: weight(number)}
        return FLModelUtils.to_shareable(FLModel(ParamsType.FULL, params, meta=meta))
