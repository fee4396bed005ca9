"""Scores of pairs and recommendations. Each worker answers for the sources that it holds."""

from functools import cached_property
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.limits import check_memory
from gnndask.graph.links import Links, starting_in
from gnndask.graph.raw import counted
from gnndask.graph.recipe import link_feature_columns
from gnndask.graph.shifts import unshifted
from gnndask.link_options import Recommending
from gnndask.readers.tables.link_ends import LinkEnds, read_link_ends
from gnndask.runs.link_tables import PairScores, Recommendations
from gnndask.runs.predictions import Predictions
from gnndask.runtime.links.answers import best_targets, score_pairs
from gnndask.training.predict import Predictor

UNKNOWN, SHARED = -1, -2  # in place of the node of an id
BYTES_PER_ROW = 64  # of the recommendations, while they are put together
_OVERFLOW = "The model's output is NaN or infinite. Are the features far larger than in training?"


class LinkPredictor(Predictor):
    """A model of links or of labels on edges, and a graph with its features."""

    def score(self, pairs: Any, embeddings: bool, positive: int) -> PairScores:
        """With two classes, a pair's score is the probability of the `positive` one."""
        if pairs is None and not embeddings:
            raise InputError(
                "This run's model scores pairs of nodes. Name them with --pairs, ask for "
                "--embeddings, or for links use recommend."
            )
        model, ends = self.model, ("source", "target")
        given = [] if pairs is None else pairs
        read = read_link_ends(
            given, ends, model.feature_recipe, pairs is not None and self._width > 0
        )
        nodes = np.column_stack(self._find(read, ends))
        outputs, rows = self._decode(nodes, read.features, embeddings)
        in_input_order = np.argsort(self.graph.input_rows[:])
        described = {"id": self._ids[in_input_order]}
        if self.graph.types is not None:
            names = np.array([kind.name for kind in self.graph.node_types], object)
            described["type"] = names[self.graph.types[:][in_input_order]]
        sources, targets = self._ids[nodes.T]
        columns = {"source": sources, "target": targets, "score": outputs[:, 0]}
        if model.task != "links":
            found = Predictions(
                sources, model.class_names, outputs, None, model.task, model.thresholds
            )
            means = found.mean
            columns["score"] = means[:, positive] if means.shape[1] == 2 else means.max(axis=1)
            columns |= {name: column for name, column in found.items() if name != "id"}
        return PairScores(columns, described, None if rows is None else rows[in_input_order])

    def logits(self) -> np.ndarray:
        """The logits or values of the graph's labelled edges."""
        labelled = self.graph.links and self.graph.links.labelled
        assert labelled
        return self._decode(labelled.pairs, labelled.features, False)[0]

    def _decode(
        self, pairs: np.ndarray, features: np.ndarray | None, with_rows: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The pairs' outputs and, if they are wanted, all nodes' rows."""
        network = self.model.network
        held = np.empty((len(pairs), self._width)) if features is None else features

        def arguments(start: int, stop: int) -> tuple[Any, ...]:
            own = starting_in(pairs, start, stop)
            return network.decoder_parameters, pairs[own], held[own], with_rows

        (parts,) = self._run(False, score_pairs, arguments)
        outputs = np.concatenate([own for own, _ in parts])
        outputs[starting_in(pairs, 0, self.graph.nodes)] = outputs.copy()
        rows = np.concatenate([own for _, own in parts]) if with_rows else None
        if not all(np.isfinite(each).all() for each in (outputs, rows) if each is not None):
            raise InputError(_OVERFLOW)
        return unshifted(outputs, self.model.target_shifts), rows

    @property
    def _width(self) -> int:
        """How many features of an edge the decoder reads."""
        model = self.model
        return 0 if model.task == "links" else len(link_feature_columns(model.feature_recipe))

    def recommend(self, sources: Any, options: Recommending) -> Recommendations:
        if self.model.network.decoder:
            raise InputError(
                "recommend ranks all candidates, and needs a run on links with --decoder dot, on "
                "a graph prepared with --task links and no --edge-label. With this one, score "
                "the pairs that you choose with predict --pairs."
            )
        links = self._links
        if sources is None:
            asked = links.sources[np.argsort(self.graph.input_rows[:][links.sources])]
        else:
            read = read_link_ends(sources, ("source",), self.model.feature_recipe)
            (asked,) = self._find(read, ("source",))
        top, ascending = min(options.top, len(links.candidates)), np.unique(asked)
        check_memory(BYTES_PER_ROW * len(asked) * top, f"Holding --top {top} of each source")
        held_out = [each.pairs for each in links.held_out] * (options.known == "all")
        known = links.directed(np.concatenate([links.train, *held_out]))

        def arguments(start: int, stop: int) -> tuple[Any, ...]:
            own = ascending[slice(*np.searchsorted(ascending, (start, stop)))]
            return links.candidates, own, known[(known[:, 0] >= start) & (known[:, 0] < stop)], top

        (parts,) = self._run(False, best_targets, arguments)
        *lists, finite = zip(*parts, strict=True)
        if not all(finite):
            raise InputError(_OVERFLOW)
        targets, scores = (
            np.concatenate(each)[np.searchsorted(ascending, asked)] for each in lists
        )
        rows, ranks = np.nonzero(found := targets >= 0)
        return Recommendations(
            source=self._ids[asked[rows]],
            rank=ranks + 1,
            target=self._ids[targets[found]],
            score=scores[found],
        )

    @cached_property
    def _ids(self) -> np.ndarray:
        """By node."""
        rows = np.asarray(self.graph.input_rows, np.int64)
        return rows if self.graph.ids is None else np.asarray(self.graph.ids)[rows]

    @property
    def _links(self) -> Links:
        """The graph's own. In one that was prepared without, every edge is a known link."""
        graph = self.graph
        if graph.links:
            return graph.links
        if graph.node_types:
            raise InputError(
                "To recommend on a graph with node types, prepare it with --task links. "
                "--val-share 0 --test-share 0 keep all its edges."
            )
        nodes, edges = np.arange(graph.nodes, dtype=np.int32), graph.outgoing.rows(0, graph.nodes)
        pairs = np.column_stack([np.repeat(nodes, np.diff(edges.offsets)), edges.neighbours[:]])
        return Links(pairs, (), nodes, nodes, False)

    def _find(self, read: LinkEnds, ends: tuple[str, ...]) -> list[np.ndarray]:
        """The nodes that a table or a list names for each end. Ids are matched as text."""
        links, found, (origin, columns, _) = self.graph.links, [], read
        allowed = (links.sources, links.candidates) if links else [np.arange(self.graph.nodes)] * 2
        for end, texts, among in zip(ends, columns, allowed, strict=False):
            node_of: dict[str, int] = {}
            for node, text in zip(among.tolist(), map(str, self._ids[among].tolist()), strict=True):
                node_of[text] = SHARED if text in node_of else node
            nodes = np.fromiter(
                (node_of.get(text, UNKNOWN) for text in texts), np.int32, len(texts)
            )
            if len(rows := np.flatnonzero(nodes < 0)):
                cause = (
                    f"is no {end} in the graph ({counted(len(rows), 'such row')}). For a new node, "
                    "give a graph that has it, with its features or edges."
                )
                if nodes[rows[0]] == SHARED:
                    cause = "is the id of several nodes. Prepare the graph with --task links."
                raise InputError(f"{origin}, row {rows[0] + 1:,}: {texts[rows[0]]!r} {cause}")
            found.append(nodes)
        return found
