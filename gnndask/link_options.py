"""The options of holding a graph's links out, and of recommending links."""

from dataclasses import dataclass
from typing import Literal

from gnndask.errors import InputError
from gnndask.options import Options, option

SHARES = (0.1, 0.2)  # for validation and for test, where the data has no split


@dataclass(frozen=True)
class LinkSplit(Options):
    """Which edges are the links, and how many of them are held out."""

    relation: str | None = option(None, "Links", "Whose edges are the links, if there are several.")
    val_share: float | None = option(
        None,
        "Links",
        f"The share drawn for validation; {SHARES[0]} with no split.",
        least=0,
        below=1,
    )
    test_share: float | None = option(
        None, "Links", f"The share drawn for test; {SHARES[1]} with no split.", least=0, below=1
    )
    split_seed: int = option(0, "Links", "Seeds what is drawn.", least=0, below=2**63)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.val_share or 0) + (self.test_share or 0) >= 1:
            raise InputError("--val-share and --test-share leave no link for training.")


@dataclass(frozen=True)
class Recommending(Options):
    """How many targets each source gets, and which it does not."""

    top: int = option(10, "Links", "How many targets for each source.", least=1)
    known: Literal["train", "all"] = option(
        "train", "Links", "The links to leave out; all includes those of validation and test."
    )
