"""A text batch that keeps its columns in another representation until all are needed."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any, Generic, Self, TypeVar

from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array

SPAN_FIELDS = ("data", "starts", "ends")
METADATA_FIELDS = [field.name for field in fields(TextBatch) if field.name not in SPAN_FIELDS]
Backing = TypeVar("Backing")


class DeferredTextBatch(TextBatch, ABC, Generic[Backing]):
    """A TextBatch whose `data`, `starts` and `ends` are built from `backing` on first access.

    That access frees `backing`. The batch then behaves as a plain TextBatch.
    """

    backing: Backing | None = None

    @classmethod
    def from_backing(cls, backing: Backing, **metadata: Any) -> Self:
        batch = cls(**dict.fromkeys(SPAN_FIELDS), **metadata)  # type: ignore[arg-type]
        for name in SPAN_FIELDS:
            delattr(batch, name)
        batch.backing = backing
        return batch

    @classmethod
    def from_template(cls, template: TextBatch, backing: Backing, **changes: Any) -> Self:
        """Create a batch with the metadata of `template`, except for `changes`."""
        return cls.from_backing(
            backing, **({name: getattr(template, name) for name in METADATA_FIELDS} | changes)
        )

    @abstractmethod
    def _materialize(self, backing: Backing) -> tuple[Array, Array, Array]:
        """Build the TextBatch arrays `data`, `starts` and `ends` from `backing`."""

    @abstractmethod
    def _take_backing_rows(self, backing: Backing, rows: Array | slice) -> Backing | None:
        """Return the `rows` of `backing`, or None if row selection is unsupported."""

    def __getattr__(self, name: str) -> Any:
        if name in SPAN_FIELDS and (backing := self.backing) is not None:
            self.data, self.starts, self.ends = self._materialize(backing)
            self.backing = None
        return object.__getattribute__(self, name)

    def take(self, rows: Array | slice) -> TextBatch:
        backing = self.backing
        if backing is None or (backing_rows := self._take_backing_rows(backing, rows)) is None:
            return super().take(rows)
        return self.from_template(self, backing_rows, **self._take_row_metadata(rows))
