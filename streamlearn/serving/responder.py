"""Convert a request's JSON body to the JSON of its predictions, with one model."""

from contextlib import suppress
from functools import partial
from typing import Any

from streamlearn.errors import DataError, quote
from streamlearn.io.json.json_keys import load_json
from streamlearn.io.text.names import find_case_sensitive_names, get_name_key
from streamlearn.options import PredictOptions
from streamlearn.schema.row_counts import ColumnTypeChecker
from streamlearn.scoring.prediction_writer import PredictionWriter
from streamlearn.scoring.scorer import MAX_BATCH_PREDICTIONS, Scorer

REQUEST_NAME = "the request"
MAX_ROWS = 10_000
# A value of each type, so that the warm-up runs every code path that requests will.
WARM_UP_VALUES = ("1.5", "2020-02-03", "2020-02-03 04:05:06", "two words", "é", 1, 0.5)


class RequestError(Exception):
    """A rejected request: its HTTP `status`, and the `message` for the client."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class Responder:
    def __init__(self, model: Scorer, options: PredictOptions) -> None:
        self.model, self.writer = model, PredictionWriter(model, options)
        self.pipeline = model.create_pipeline(options, self.writer.id_columns)
        self.input_columns = self.pipeline.input_columns
        self.max_row_count = min(MAX_ROWS, MAX_BATCH_PREDICTIONS // model.task.loss.output_count)
        self.type_checker = ColumnTypeChecker(model.schema)

    def warm_up(self) -> None:
        """Score dummy rows. Raises request-independent errors, such as a missing --join."""
        self._predict_rows([dict.fromkeys(self.input_columns)])
        for value in WARM_UP_VALUES:
            for row_count in (1, 200):
                with suppress(DataError):
                    self._predict_rows([dict.fromkeys(self.input_columns, value)] * row_count)

    def respond(self, body: bytes) -> bytes:
        """Return the predictions for `body` as JSON: an object for an object, a list for a list.

        Raises:
            RequestError: If `body` is not JSON, has too many rows, or has an invalid row.
        """
        try:
            payload = load_json(body.removeprefix(b"\xef\xbb\xbf"), REQUEST_NAME)
        except ValueError as error:
            raise RequestError(400, f"{error}.") from None
        rows = payload if isinstance(payload, list) else [payload]
        if len(rows) > self.max_row_count:
            raise RequestError(
                413, f"{REQUEST_NAME} has {len(rows):,} rows; the limit is {self.max_row_count:,}."
            )
        if not rows:
            return b"[]\n"
        try:
            input_rows = [self._select_columns(row, index + 1) for index, row in enumerate(rows)]
            lines = self._predict_rows(input_rows)
        except DataError as error:
            message = str(error).replace(", or pass --skip-bad-rows", "").replace("\n", " ")
            raise RequestError(422, message) from None
        return b"[%b]\n" % lines[:-1].replace(b"\n", b",") if rows is payload else lines

    def _select_columns(self, row: object, row_number: int) -> dict[str, Any]:
        """Return the input columns of `row`. An absent key is an error: it is usually a typo."""
        if not isinstance(row, dict):
            raise DataError(f"{REQUEST_NAME}, row {row_number}: a row must be a JSON object.")
        with suppress(KeyError):
            return {key: row[key] for key in self.input_columns}
        case_sensitive_names = find_case_sensitive_names(row).union(
            self.model.schema.preprocessing.case_sensitive_names
        )
        get_key = partial(get_name_key, case_sensitive_names=case_sensitive_names)
        row_keys = {get_key(key): key for key in row}
        for key in self.input_columns:
            if get_key(key) not in row_keys:
                raise DataError(
                    f"{REQUEST_NAME}, row {row_number}: there is no column {quote(key)}. "
                    "Check its spelling, or give null for a missing value."
                )
        return {key: row[row_keys[get_key(key)]] for key in self.input_columns}

    def _predict_rows(self, rows: list[dict[str, Any]]) -> bytes:
        cells = self.model.prepare_rows(rows, self.pipeline, REQUEST_NAME)
        lines = self.writer.format_batch(self.model.score_batch(cells))
        self.type_checker.check_request(cells)
        return bytes(lines)
