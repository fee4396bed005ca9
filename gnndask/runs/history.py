"""The epochs' records, as the client holds them."""

from collections.abc import Iterable

from gnndask.runtime.records import Record

MOST_PARTITION_ENTRIES = 50_000  # about 100 MB


class History:
    """Every epoch, but only the latest with their `partitions`. `metrics.jsonl` has them all."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._thinned = self._entries = 0

    def extend(self, records: Iterable[Record]) -> None:
        for record in records:
            self.records.append(record)
            self._entries += len(record.get("partitions", ()))
            while self._entries > MOST_PARTITION_ENTRIES:
                oldest = self.records[self._thinned]
                self.records[self._thinned] = oldest | {"partitions": []}
                self._entries -= len(oldest.get("partitions", ()))
                self._thinned += 1
