"""The endpoint's kept conversations and their feedback, in a SQLite file of their own.

Nothing else depends on it, and a busy endpoint's writes never wait for the queue's. It exists only once one is kept.
"""

import json
import shutil
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import (
    JSON,
    URL,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Engine,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Row,
    Select,
    String,
    Table,
    create_engine,
    delete,
    event,
    exists,
    func,
    insert,
    or_,
    select,
    update,
)
from sqlalchemy.exc import DBAPIError

from llm_studio.errors import DiskFullError, InputError, RunError
from llm_studio.records.traffic import Conversation, TrafficFilter
from llm_studio.utils.explanations import DISK_FULL

_FORMAT = 1
MIN_FREE_BYTES = 2**28  # Left for feedback, and for the rest of the studio.
MEASUREMENTS = ["time", "experiment_id", "index", "seconds", "good", "is_corrected"]

_SCHEMA = MetaData()
# The texts have a table of their own, so that counting and filtering read little.
_requests = Table(
    "requests",
    _SCHEMA,
    Column("number", Integer, primary_key=True),
    Column("id", String, nullable=False),
    Column("index", Integer, nullable=False),
    Column("model", String, nullable=False),
    Column("experiment_id", Integer, nullable=False),
    Column("time", Float, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("finish_reason", String, nullable=False),
    Column("user", String, index=True),
    Column("good", Boolean),
    Column("is_corrected", Boolean, nullable=False, default=False),
    Column("size", Integer, nullable=False),
    Index("by_id", "id", "index", unique=True),
    Index("by_time", "model", "time"),
)
_texts = Table(
    "texts",
    _SCHEMA,
    Column("number", ForeignKey("requests.number", ondelete="CASCADE"), primary_key=True),
    *(Column(name, JSON, nullable=False) for name in ("messages", "tools", "answer", "metadata")),
    Column("better_answer", String),
)
# The example that each conversation was, when a dataset of each kind last took it.
_taken = Table(
    "taken",
    _SCHEMA,
    Column("number", ForeignKey("requests.number", ondelete="CASCADE"), primary_key=True),
    Column("kind", String, primary_key=True),
    Column("hash", String, nullable=False),
)
_sizes = Table("sizes", _SCHEMA, Column("model", String, primary_key=True), Column("size", Integer, nullable=False))
# As text, since SQLAlchemy would compile an upsert anew for every request.
_ADD_SIZE = (
    "INSERT INTO sizes VALUES (?, ?) ON CONFLICT (model) DO UPDATE SET size = size + excluded.size RETURNING size"
)
_FEEDBACK: dict[str, ColumnElement[bool]] = {
    "good": _requests.c.good.is_(True),
    "bad": _requests.c.good.is_(False),
    "thumb": _requests.c.good.is_not(None),
    "corrected": _requests.c.is_corrected.is_(True),
    "none": _requests.c.good.is_(None) & _requests.c.is_corrected.is_(False),
}


class TrafficStore:
    def __init__(self, home: Path) -> None:
        self.path = home / "traffic.db"

    def has_room(self) -> bool:
        return shutil.disk_usage(self.path.parent).free >= MIN_FREE_BYTES

    def add(self, conversation: Conversation, max_bytes: int) -> None:
        """Stores it so that it outlives a kill, and deletes its model's oldest until they are within `max_bytes`."""
        values = conversation.model_dump()
        texts = {column.name: values[column.name] for column in _texts.c if column.name != "number"}
        size, model = len(_to_json(texts).encode()), conversation.model
        if size > max_bytes:
            return
        facts = {column.name: values[column.name] for column in _requests.c if column.name in values}
        with self._write("NORMAL") as connection:
            facts |= {"time": conversation.time.timestamp(), "size": size}
            number = connection.execute(insert(_requests), facts).lastrowid
            connection.execute(insert(_texts), texts | {"number": number})
            if _add_size(connection, model, size) > max_bytes:
                _trim(connection, model, max_bytes)

    def set_feedback(self, where: TrafficFilter, changes: Mapping[str, bool | str | None]) -> None:
        """Sets a conversation's `good` or `better_answer`. It returns only once that would outlive a power cut."""
        columns = (_requests.c.number, _requests.c.model, _requests.c.good, _texts.c.better_answer)
        with self._write("FULL") as connection:
            for old in connection.execute(_select(where, *columns)).all():
                good, answer = changes.get("good", old.good), changes.get("better_answer", old.better_answer)
                growth = len(str(answer or "").encode()) - len((old.better_answer or "").encode())
                facts = {"good": good, "is_corrected": answer is not None, "size": _requests.c.size + growth}
                connection.execute(update(_requests).where(_requests.c.number == old.number).values(facts))
                connection.execute(update(_texts).where(_texts.c.number == old.number).values(better_answer=answer))
                _add_size(connection, old.model, growth)

    def delete(self, where: TrafficFilter) -> int:
        return self._erase(*_conditions(where))

    def trim(self, model: str, oldest_time: float, max_bytes: int) -> None:
        self._erase(_requests.c.model == model, _requests.c.time < oldest_time)
        if self.sizes().get(model, 0) > max_bytes:
            with self._write("FULL") as connection:
                _trim(connection, model, max_bytes)

    def sizes(self) -> dict[str, int]:
        """Returns the bytes of text of each model that has any."""
        return {row.model: row.size for row in self._read(select(_sizes)) if row.size}

    def count(self, where: TrafficFilter) -> int:
        return sum(count for (count,) in self._read(_select(where, func.count())))

    def find(self, where: TrafficFilter, offset: int = 0, limit: int | None = None) -> Iterator[Conversation]:
        """Yields the conversations, newest first."""
        query = _select(where, _requests, _texts).order_by(_requests.c.time.desc(), _requests.c.number.desc())
        return (Conversation.model_validate(row._asdict()) for row in self._read(query.offset(offset).limit(limit)))

    def measurements(self, where: TrafficFilter) -> Sequence[Row[Any]]:
        """Returns each conversation's `MEASUREMENTS`."""
        return self._read(_select(where, *(_requests.c[name] for name in MEASUREMENTS)))

    def taken(self, model: str, kind: str) -> set[str]:
        query = select(_taken.c.hash).join(_requests).where(_requests.c.model == model, _taken.c.kind == kind)
        return {row.hash for row in self._read(query)}

    def set_taken(self, model: str, kind: str, hashes: Mapping[tuple[str, int], str]) -> None:
        """Notes the hash of each conversation's example, by its id and index, in place of all earlier ones."""
        with self._write("FULL") as connection:
            own = select(_requests.c.number, _requests.c.id, _requests.c["index"]).where(_requests.c.model == model)
            numbers = {(id_, index): number for number, id_, index in connection.execute(own)}
            is_own = _taken.c.number.in_(own.with_only_columns(_requests.c.number))
            connection.execute(delete(_taken).where(is_own, _taken.c.kind == kind))
            if rows := [
                {"number": numbers[key], "kind": kind, "hash": hashes[key]} for key in hashes if key in numbers
            ]:
                connection.execute(insert(_taken), rows)

    def _erase(self, *conditions: ColumnElement[bool]) -> int:
        """Deletes conversations, and their text from the file and its log."""
        if not self.path.exists():
            return 0
        with self._write("FULL") as connection:
            count = _delete(connection, *conditions)
        with self._connect() as connection:
            if count:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        return count

    def _read(self, query: Select[Any]) -> Sequence[Row[Any]]:
        if not self.path.exists():
            return []
        with self._connect() as connection:
            return connection.execute(query).all()

    @contextmanager
    def _write(self, synchronous: Literal["NORMAL", "FULL"]) -> Iterator[Connection]:
        with self._connect() as connection:
            connection.exec_driver_sql(f"PRAGMA synchronous = {synchronous}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            if getattr(error.orig, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"):
                raise DiskFullError(DISK_FULL) from None
            raise RunError(f"{self.path} could not be used: {error.orig}.") from None

    @cached_property
    def _engine(self) -> Engine:
        self.path.touch(mode=0o600)
        url = URL.create("sqlite", database=str(self.path))
        engine = create_engine(url, json_serializer=_to_json, max_overflow=-1, hide_parameters=True)
        event.listen(engine, "connect", _configure)
        with engine.connect() as connection:
            if (stored := connection.exec_driver_sql("PRAGMA user_version").scalar() or 0) > _FORMAT:
                raise InputError(f"{self.path} was written by a newer release. Upgrade Preference Studio to open it.")
            if not stored:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                _SCHEMA.create_all(connection)
                connection.exec_driver_sql(f"PRAGMA user_version = {_FORMAT}")
                connection.commit()
        return engine


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # `_write` starts transactions, in place of the driver.
    for pragma in ("busy_timeout = 5000", "journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _conditions(where: TrafficFilter) -> list[ColumnElement[bool]]:
    equal = where.model_dump(include={"model", "id", "index", "user", "experiment_id"}, exclude_none=True)
    conditions = [_requests.c[name] == value for name, value in equal.items()]
    conditions += [_requests.c.time >= where.since] if where.since else []
    return conditions + ([_FEEDBACK[where.feedback]] if where.feedback else [])


def _select(where: TrafficFilter, *columns: Any) -> Select[Any]:
    needs_texts = where.search or any(getattr(column, "table", column) is _texts for column in columns)
    query = (
        select(*columns).select_from(_requests.join(_texts) if needs_texts else _requests).where(*_conditions(where))
    )
    if not where.search:
        return query
    in_json = (_json_contains(_texts.c[name], where.search) for name in ("messages", "answer", "metadata"))
    return query.where(or_(*in_json, _texts.c.better_answer.contains(where.search, autoescape=True)))


def _json_contains(column: ColumnElement[Any], words: str) -> ColumnElement[bool]:
    """Matches a text in the JSON, and no key or role. Only a value that has the words anywhere is parsed."""
    node = func.json_tree(column).table_valued("key", "atom")
    is_match = node.c.atom.contains(words, autoescape=True) & node.c.key.is_distinct_from("role")
    return column.cast(String).contains(_to_json(words)[1:-1], autoescape=True) & exists().where(is_match)


def _add_size(connection: Connection, model: str, size: int) -> int:
    return connection.exec_driver_sql(_ADD_SIZE, (model, size)).scalar_one()


def _delete(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    freed = connection.execute(
        select(_requests.c.model, func.sum(_requests.c.size)).where(*conditions).group_by("model")
    )
    for model, size in freed.all():
        _add_size(connection, model, -size)
    return connection.execute(delete(_requests).where(*conditions)).rowcount


def _trim(connection: Connection, model: str, max_bytes: int) -> None:
    excess, is_own = _add_size(connection, model, 0) - max_bytes, _requests.c.model == model
    with connection.execute(select(_requests.c.time, _requests.c.size).where(is_own).order_by("time")) as oldest_first:
        last_time = next(row.time for row in oldest_first if (excess := excess - row.size) <= 0)
    _delete(connection, is_own, _requests.c.time <= last_time)
