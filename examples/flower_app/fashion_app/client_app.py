"""What each node does."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch.nn import functional

from fashion_app.task import load_data, make_net

app = ClientApp()


def prepare(
    message: Message, context: Context, part: str
) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    net = make_net()
    net.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    node = context.node_config
    return net, *load_data(part, int(node["partition-id"]), int(node["num-partitions"]))


@app.train()
def train(message: Message, context: Context) -> Message:
    net, images, labels = prepare(message, context, "train")
    config = message.content.config_records["config"]
    rate, server_round = config["lr"], config["server-round"]
    assert isinstance(rate, float)
    assert isinstance(server_round, int)
    torch.manual_seed(1000 * server_round + int(context.node_config["partition-id"]))
    shape = int(context.run_config["local-steps"]), int(context.run_config["batch-size"])
    optimizer = torch.optim.SGD(net.parameters(), lr=rate)
    total = 0.0
    for batch in torch.randint(len(labels), shape):
        optimizer.zero_grad()
        loss = functional.cross_entropy(net(images[batch]), labels[batch])
        torch.autograd.backward(loss)
        optimizer.step()
        total += loss.item()
    metrics = MetricRecord({"num-examples": len(labels), "loss": total / shape[0]})
    return Message(
        RecordDict({"arrays": ArrayRecord(net.state_dict()), "metrics": metrics}), reply_to=message
    )


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    net, images, labels = prepare(message, context, "t10k")
    with torch.no_grad():
        accuracy = (net(images).argmax(1) == labels).float().mean().item()
    metrics = MetricRecord({"num-examples": len(labels), "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
