"""A site that trains in several processes, under torch.distributed. Every rank runs the same loop.

    torch.distributed.init_process_group()
    net = DistributedDataParallel(net)
    with fedagg.distributed.Client(credentials="site-a.credentials") as client:
        for task in client.rounds():
            task.load_into(net)
            loss = train(net)
            task.push(net, weight=len(dataset), metrics={"loss": loss})
"""  # fmt: skip

from ._client import Client, EvaluationTask, Task

__all__ = ["Client", "EvaluationTask", "Task"]
