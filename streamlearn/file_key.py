"""The annotation that names a dataclass field in the model file."""

from typing import NamedTuple


class FileKey(NamedTuple):
    """A field's key in the model file, as in `row_count: Annotated[int, FileKey("rows")]`.

    A field can be renamed freely. Changing its key changes the format, and needs a migration.
    """

    name: str
