"""/metrics, as Prometheus's own parser reads it."""

from prometheus_client.parser import text_string_to_metric_families

from tests.harness import eventually


class Metrics:
    def __init__(self, server):
        self.families = list(text_string_to_metric_families(server.get("/metrics").text))

    def samples(self, name, **labels):
        return [
            sample
            for family in self.families
            for sample in family.samples
            if sample.name == f"fedagg_{name}" and labels.items() <= sample.labels.items()
        ]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))


def metrics_when(server, name, value, **labels):
    """A call is reported just after its answer is sent, and its share of a fold later still."""
    return eventually(lambda: (metrics := Metrics(server)).total(name, **labels) == value and metrics)
