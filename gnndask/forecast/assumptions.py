"""The options that only `gnndask plan` has: machines and graphs that are not at hand."""

from dataclasses import dataclass
from typing import Literal

from gnndask.errors import InputError
from gnndask.graph.limits import LIMITS
from gnndask.options import Options, flag, option
from gnndask.sizes import parse_bandwidth

MACHINES, SIZE = "Other machines", "A graph's size, in place of DATA"
MOST_FEATURES = 4096  # wider ones are usually sparse, and take long to plan in slabs
COUNTS = ("nodes", "edges", "features", "classes")


@dataclass(frozen=True)
class Hardware(Options):
    """The links and GPUs to assume in place of this machine's."""

    bandwidth: str | None = option(
        None, MACHINES, "Give each worker a machine like this one, and a link such as 10Gbit."
    )
    latency: float = option(0.1, MACHINES, "Milliseconds, one way.", least=0, most=10**4)
    gpu: Literal["v100", "a100", "h100", "h200", "l4"] | None = option(
        None, MACHINES, "Give each worker this GPU, with rates assumed from its data sheet."
    )
    gpus_per_host: int | None = option(
        None,
        MACHINES,
        "So many workers' GPUs share a host, with its NVLink and its link.",
        least=1,
        most=512,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.bytes_per_second  # refused here if it is no rate
        if self.gpus_per_host and not (self.gpu and self.bandwidth):
            raise InputError(
                "--gpus-per-host needs --gpu, and a --bandwidth between the hosts. "
                "With no --bandwidth, all the GPUs are in one host."
            )

    @property
    def bytes_per_second(self) -> float | None:
        return None if self.bandwidth is None else parse_bandwidth(self.bandwidth, "--bandwidth")


@dataclass(frozen=True)
class GraphSize(Options):
    """The size of a graph to assume in place of real data."""

    nodes: int | None = option(None, SIZE, "How many nodes.", least=1, most=LIMITS["nodes"])
    edges: int | None = option(
        None, SIZE, "Directed edges; --undirected doubles them.", least=0, most=LIMITS["edges"]
    )
    features: int | None = option(None, SIZE, "Dense columns.", least=1, most=MOST_FEATURES)
    classes: int | None = option(None, SIZE, "How many classes.", least=2, most=LIMITS["classes"])
    train_share: float = option(0.6, SIZE, "Of the nodes, those that train.", above=0, most=1)
    far_share: float = option(
        0.26, SIZE, "Of the edges, those that no node order keeps near.", least=0, most=1
    )

    def counts(self) -> tuple[int, int, int, int]:
        if missing := [flag(name) for name in COUNTS if getattr(self, name) is None]:
            raise InputError(
                "Give DATA, or a graph's size with --nodes, --edges, --features and --classes."
                + f" That needs {', '.join(missing)} too." * (len(missing) < len(COUNTS))
            )
        nodes, edges, features, classes = (getattr(self, name) for name in COUNTS)
        if edges > nodes * (nodes - 1):
            raise InputError(f"{nodes:,} nodes cannot have {edges:,} different edges.")
        return nodes, edges, features, classes
