"""Streams one rank's share of Parquet data."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from roundel.numpy import Array
from roundel.spark.common import columns
from roundel.spark.common.store import Store

Batch: TypeAlias = dict[str, Array]

_SHUFFLE_BYTES = 64 << 20


class Group(NamedTuple):
    """A row group of a file."""

    path: str
    number: int
    rows: int


def groups_in(store: Store, path: str, names: Sequence[str]) -> list[Group]:
    """Reads only the files' footers."""
    if not store.is_parquet_dataset(path):
        return []
    groups = []
    for fragment in sorted(store.arrow_dataset(path).get_fragments(), key=lambda each: each.path):
        if missing := [name for name in names if name not in fragment.physical_schema.names]:
            raise ValueError(
                f"{fragment.path} has no column {missing[0]!r}, only {fragment.physical_schema.names}"
            )
        groups += [
            Group(fragment.path, each.id, each.num_rows) for each in fragment.row_groups if each.num_rows
        ]
    return groups


@dataclass(frozen=True, kw_only=True)
class Reader:
    """All ranks get equally many rows in a pass. For that, up to size - 1 rows are used twice."""

    store: Store
    groups: Sequence[Group]
    names: Sequence[str]
    batch_size: int
    seed: int | None  # None keeps the order.
    shuffle_rows: int | None
    threads: int
    caches: bool
    transform: Callable[[Any], Any] | None

    def share(self, size: int) -> int:
        return -(-sum(group.rows for group in self.groups) // size)

    def batches_per_pass(self, size: int) -> int:
        """A single row that is left over joins the batch before it, since a batch norm would refuse it."""
        full, rest = divmod(self.share(size), self.batch_size)
        return max(full + (rest > 1), 1)

    def batches(self, rank: int, size: int, first: int = 0) -> Iterator[Batch]:
        """Pass after pass, with no end. The last batch of a pass may have another size."""
        first_pass, skipped = divmod(first, self.batches_per_pass(size))
        cache: dict[Group, Batch] = {}
        passes = (self._pass(number, rank, size, cache) for number in itertools.count(first_pass))
        yield from itertools.islice(itertools.chain.from_iterable(passes), skipped, None)

    def _pass(self, number: int, rank: int, size: int, cache: dict[Group, Batch]) -> Iterator[Batch]:
        groups = list(self.groups)
        # With a cache, a rank keeps its rows, or else each would come to hold all.
        if self.seed is not None:
            order = np.random.default_rng([self.seed, 0 if self.caches else number]).permutation(len(groups))
            groups = [groups[index] for index in order]
        spans = _spans(groups, rank * self.share(size), self.share(size))
        if self.seed is None:
            return self._batched(self._read_ahead(spans, cache), size)
        random = np.random.default_rng([self.seed, number, rank + 1])
        spans = [spans[index] for index in random.permutation(len(spans))]
        return self._batched(self._shuffled(self._read_ahead(spans, cache), random), size)

    def _batched(self, pieces: Iterable[Batch], size: int) -> Iterator[Batch]:
        batches = _cut(pieces, self.batch_size)
        yield from itertools.islice(batches, self.batches_per_pass(size) - 1)
        yield _joined(list(batches))

    def _read_ahead(self, spans: Iterable[tuple[Group, slice]], cache: dict[Group, Batch]) -> Iterator[Batch]:
        def read(group: Group, rows: slice) -> Batch:
            whole = cache.get(group) or self._read(group)
            if self.caches:
                cache[group] = whole
            return _take(whole, rows)

        waiting: collections.deque[Future[Batch]] = collections.deque()
        with ThreadPoolExecutor(self.threads) as pool:
            for span in spans:
                waiting.append(pool.submit(read, *span))
                if len(waiting) > self.threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _read(self, group: Group) -> Batch:
        with self.store.fs.open(group.path, "rb") as file:
            table = pq.ParquetFile(file).read_row_group(group.number, self.names, use_threads=False)
        if self.transform is not None:
            table = _transformed(table, self.transform)
        return {name: columns.as_array(name, table[name]) for name in self.names}

    def _shuffled(self, pieces: Iterator[Batch], random: np.random.Generator) -> Iterator[Batch]:
        first = next(pieces)
        row_bytes = sum(array[0].nbytes for array in first.values())
        rows = self.shuffle_rows or max(_SHUFFLE_BYTES // max(row_bytes, 1), 1)
        for buffer in _cut(itertools.chain([first], pieces), rows):
            yield _take(buffer, random.permutation(_length(buffer)))


def _transformed(table: Any, transform: Callable[[Any], Any]) -> Any:
    """The function gets a pandas DataFrame, in which a vector is an array."""
    frame = table.to_pandas()
    for name in table.column_names:
        if pa.types.is_struct(table[name].type):
            frame[name] = list(columns.as_array(name, table[name]))
    frame = transform(frame)
    if not hasattr(frame, "columns") or len(frame) != len(table):
        raise ValueError("transformation_fn must return a pandas DataFrame with as many rows as it has got")
    return pa.table({name: [np.asarray(value).tolist() for value in frame[name]] for name in frame.columns})


def _spans(groups: Sequence[Group], first: int, count: int) -> list[tuple[Group, slice]]:
    """Of the groups' rows laid end to end, in a circle."""
    spans, rest = [], itertools.cycle(groups)
    while count:
        group = next(rest)
        if (taken := min(group.rows - first, count)) > 0:
            spans.append((group, slice(first, first + taken)))
            count -= taken
        first = max(first - group.rows, 0)
    return spans


def _length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _take(batch: Batch, rows: slice | Array) -> Batch:
    return {name: array[rows] for name, array in batch.items()}


def _joined(parts: list[Batch]) -> Batch:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _cut(pieces: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """Into new arrays of so many rows, and the rest."""
    held: list[Batch] = []
    room = rows
    for piece in pieces:
        while _length(piece) >= room:
            yield _joined([*held, _take(piece, slice(room))])
            piece, held, room = _take(piece, slice(room, None)), [], rows
        if _length(piece):
            held.append(piece)
            room -= _length(piece)
    if held:
        yield _joined(held)
