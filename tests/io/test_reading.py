"""Test the CSV reader against the csv module, and test its error messages."""

import bz2
import csv
import gzip
import io
import lzma
import random
import re
import string
import zipfile

import naive
import numpy as np
import pyarrow as pa
import pytest
from helpers import create_text_batch, read_text_batches, set_kernels_enabled, write_file

import streamlearn
from streamlearn import DataError
from streamlearn.io.csv import blocks, quotes, splitter
from streamlearn.io.csv.block_stats import BlockStats

QUOTE = ord('"')
FRAGMENTS = [
    "a",
    "bc",
    "7",
    "0.5",
    "é",
    "日本",
    " ",
    ",",
    ";",
    "\t",
    "|",
    '"',
    '""',
    "\n",
    "\r\n",
    "\r",
    "\ufeff",
    "x" * 70,
]


def read_rows(source, **options):
    return [
        batch.get_row(row)
        for batch in read_text_batches(source, **options)
        for row in range(len(batch))
    ]


def create_random_file(rng):
    """Return a table's bytes in a random dialect, its rows, their line numbers and delimiter."""
    column_count = rng.randint(2, 5)
    delimiter = rng.choice(",;\t|")
    line_ending = rng.choice(["\n", "\r\n", "\r"])
    fragments, quotes_all = rng.choice([FRAGMENTS, FRAGMENTS[:6]]), rng.random() < 0.3
    trailing_delimiter = delimiter * (rng.random() < 0.2)

    def format_line(cells):
        quoted_cells = [
            '"' + c.replace('"', '""') + '"'
            if quotes_all or set(c) & set(f'"\r\n{delimiter}')
            else c
            for c in cells
        ]
        return delimiter.join(quoted_cells) + trailing_delimiter + line_ending

    header = format_line([f"name{n}" for n in range(column_count)])
    text = (
        rng.choice(
            ["", "\ufeff", f"Report{line_ending}{line_ending}", f"sep={delimiter}{line_ending}"]
        )
        + header
    )
    rows = []
    line_numbers = []
    for _ in range(rng.randint(4, 25)):
        padding = rng.choices(
            [
                "",
                line_ending,
                "  " + line_ending,
                delimiter * (column_count - 1) + line_ending,
                header,
            ],
            [30, 1, 1, 1, 1],
        )[0]
        if padding.startswith(delimiter):
            rows.append([""] * column_count)
            line_numbers.append(len(io.StringIO(text, newline=None).readlines()) + 1)
        text += padding
        rows.append(["k" + "".join(rng.choices(fragments, k=rng.randint(0, 3)))])
        rows[-1] += [
            "".join(rng.choices(fragments, k=rng.randint(0, 3))) for _ in range(column_count - 1)
        ]
        line_numbers.append(len(io.StringIO(text, newline=None).readlines()) + 1)
        text += format_line(rows[-1])
    return (
        (text.removesuffix(line_ending) if rng.random() < 0.3 else text).encode(),
        rows,
        line_numbers,
        delimiter,
    )


def check_round_trip(seed, set_block_bytes, get_block_sizes):
    rng = random.Random(seed)
    data, rows, expected_line_numbers, delimiter = create_random_file(rng)
    # A multiline row with a full field count on each line may be rejected as unpaired quotes.
    row_lines = [re.split("[\r\n]+", delimiter.join(row)) for row in rows]
    is_ambiguous = any(
        len(lines) > 1 and all(line.count(delimiter) >= len(rows[0]) - 1 for line in lines)
        for lines in row_lines
    )
    options = {"delimiter": delimiter, "quote": '"' if is_ambiguous else None}
    for block_bytes in get_block_sizes(rng, len(data)):
        set_block_bytes(block_bytes)
        for uses_kernels in (True, False):
            batches = read_text_batches(io.BytesIO(data), uses_kernels, **options)
            assert [batch.get_row(n) for batch in batches for n in range(len(batch))] == rows, (
                seed,
                block_bytes,
            )
            assert [
                value for batch in batches for value in batch.line_numbers
            ] == expected_line_numbers, (seed, block_bytes)


@pytest.fixture
def set_block_bytes(monkeypatch):
    # Otherwise the header search reads the whole file.
    monkeypatch.setattr(blocks, "HEADER_SEARCH_LINE_COUNT", 3)
    return lambda size: monkeypatch.setattr(blocks, "BLOCK_BYTES", size)


@pytest.mark.parametrize("seed", range(60))
def test_random_table_round_trips_at_any_block_size(seed, set_block_bytes):
    check_round_trip(
        seed, set_block_bytes, lambda rng, size: [1, 1 << 20, *rng.sample(range(2, size), 3)]
    )


def test_every_block_boundary_agrees_with_the_csv_module(set_block_bytes):
    text = 'a,b\r\nw,x\r\nw,x\r\nw,x\r\n5" disk,"two\r\nlines"\r\n"""q""",""\r\n"x,y",é\nlast,"\n"'
    expected = list(csv.reader(io.StringIO(text, newline="")))[1:]
    for block_bytes in range(1, len(text) + 3):
        set_block_bytes(block_bytes)
        assert read_rows(io.BytesIO(text.encode())) == expected


def check_last_row_end(seed):
    rng = random.Random(seed)
    data = bytes(
        rng.choices(
            b'a,"\n\r ', [rng.choice([2, 3000]), 2, 3, 2, 1, 1], k=rng.choice([12, 60, 9000])
        )
    )
    padded_data = np.frombuffer(data + bytes(blocks.PADDING_BYTES), np.uint8)
    set_kernels_enabled(True)
    stats = BlockStats.from_bytes(padded_data, len(data), QUOTE)
    set_kernels_enabled(False)
    assert stats == BlockStats.from_bytes(padded_data, len(data), QUOTE), seed
    assert quotes.find_last_row_end(
        padded_data[: len(data)], ord(","), QUOTE, stats.last_quote_offset
    ) == max(naive.find_row_ends(data, ord(",")), default=0), seed


def test_the_block_reader_agrees_with_a_state_machine_on_any_bytes():
    for seed in range(1500):
        check_last_row_end(seed)


@pytest.mark.parametrize(
    ("body", "is_regular"),
    [
        ("x,1\n", True),
        ('"x,y","1"\r\n', True),
        ('"x""y",1\n', True),
        ('"x\ny",1\n', True),
        ('"' + 'x"" ' * 40 + '",""\n', True),
        ('5" disk,1\n', False),
        ('"x" ,1\n', False),
        ("x,1\n\n", True),
        ('\r\n\n"x\n\ny",1\r\n', True),
        ("x,1\n \n", False),
    ],
)
def test_fast_path_accepts_only_regular_blocks(body, is_regular, monkeypatch):
    results, original_split_block = [], splitter.split_block
    monkeypatch.setattr(
        splitter,
        "split_block",
        lambda *args: results.append(original_split_block(*args)) or results[-1],
    )
    data = ("a,b\n" + body * 50).encode()
    assert read_rows(io.BytesIO(data)) == read_rows(io.BytesIO(data), uses_kernels=False)
    assert (results[0] is not None) == is_regular


@pytest.mark.slow
def test_fast_path_matches_the_reference_parser():
    def read_rows_or_error(data, uses_kernels):
        try:
            batches = read_text_batches(
                io.BytesIO(data), uses_kernels, columns="a,b", delimiter=","
            )
        except DataError as error:
            return str(error)
        return [
            (batch.line_numbers[n], batch.get_row(n))
            for batch in batches
            for n in range(len(batch))
        ]

    def create_cell(rng):
        text = "".join(rng.choices(["x", "y" * 29, '""', ",", "\n", "\r\n"], k=rng.randint(0, 6)))
        noise = rng.choice(['"', " ", "\r", "z"]) * (rng.random() < 0.05)
        return rng.choice(
            [f'"{text}"{noise}', f'{noise}"{text}"', "w" * rng.randint(1, 64) + noise]
        )

    endings = ["\n", "\n", "\n\n", "\r\n\r\n", "\n" * 70, "\n\r", "\r\r\n"]
    for seed in range(1200):
        rng = random.Random(seed)
        data = "".join(
            f"{create_cell(rng)},{create_cell(rng)}{rng.choice(endings)}" for _ in range(3)
        ).encode()
        assert read_rows_or_error(data, True) == read_rows_or_error(data, False), seed


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\n\n", "\r\n\r\n"])
@pytest.mark.parametrize(
    "fragments", [["", "1"], FRAGMENTS[:5], [*FRAGMENTS[:5], '"', ",", "\n", "x" * 70]]
)
def test_fast_path_reads_large_blocks_of_any_cell_length(line_ending, fragments, monkeypatch):
    rng = random.Random(0)
    rows = [["k", *("".join(rng.choices(fragments, k=2)) for _ in range(6))] for _ in range(9000)]
    csv.writer(buffer := io.StringIO(), lineterminator=line_ending).writerows(
        [list("abcdefg"), *rows]
    )
    monkeypatch.setattr("streamlearn.io.csv.parser._parse_irregular", None)
    assert read_rows(io.BytesIO(buffer.getvalue().encode())) == rows


def test_block_cell_count_is_bounded(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 1000)
    row_counts = [
        len(batch) for batch in read_text_batches(io.BytesIO(b"a,b\n" + b"1,2\n" * 20_000))
    ]
    assert sum(row_counts) == 20_000 and max(row_counts[1:]) == 500


@pytest.mark.parametrize("uses_kernels", [True, False])
@pytest.mark.parametrize(
    ("distinct_count", "max_length"), [(2, 1), (50, 3), (1024, 3), (1025, 3), (500, 7), (500, 8)]
)
def test_dictionary_is_in_order_of_appearance(distinct_count, max_length, uses_kernels):
    rng = random.Random(distinct_count)
    values = {"": None}
    while len(values) < distinct_count:
        values[
            "".join(
                rng.choices(
                    f"\0 {string.digits}" + "é" * (max_length < 4), k=rng.randint(1, max_length)
                )
            )
        ] = None
    column = [*rng.choices(list(values), k=3000), *values]
    texts, codes = create_text_batch({"v": column}, uses_kernels).dictionary_encode("v")
    assert texts == list(dict.fromkeys(column))
    assert [texts[code] for code in codes] == column


def create_zip(data, names=("table.csv",)):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return buffer.getvalue()


CODECS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": create_zip,
}
TABLE = ("a,b\n" + "".join(f"x{n * n},{n}\n" for n in range(3000))).encode()


@pytest.mark.parametrize("codec", CODECS)
def test_compression_is_detected_by_magic_bytes_and_truncation_is_an_error(codec):
    compressed_data = CODECS[codec](TABLE)
    assert (
        read_rows(write_file("t.dat", compressed_data))
        == read_rows(io.BytesIO(compressed_data))
        == read_rows(io.BytesIO(TABLE))
    )
    for truncated_length in (len(compressed_data) // 2, len(compressed_data) - 3):
        with pytest.raises(DataError, match=r"t\.dat.*truncated or damaged"):
            read_rows(write_file("t.dat", compressed_data[:truncated_length]))


def test_zip_must_contain_exactly_one_table():
    assert len(read_rows(io.BytesIO(create_zip(TABLE, ["t.csv", "__MACOSX/._t.csv"])))) == 3000
    with pytest.raises(DataError, match=r"one CSV table.*a\.csv.*b\.csv"):
        read_rows(io.BytesIO(create_zip(TABLE, ["a.csv", "b.csv"])))


@pytest.mark.parametrize("uses_kernels", [True, False])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n"x\ny",1\nx,2\nx\n', "line 5: the row has 1 fields, but the header has 2"),
        ("a,b\nx,1\nx,2\nx,3,\n", "line 4: the row has 3 fields"),
        ("a,b,\nx,1,\nx,2,\nx,3,4\n", "line 4: the row has more fields"),
        ('a,b\nx,1\nx,"2\nx,3\n', "line 3: a quote opens a field and is never closed"),
        ('a,b\nx,1\nx,"2\nx,3\nx,"4"\n', "line 3: a quote opens"),
        ("a,b,a\nx,1,2\n", 'line 1: duplicate column name "a".*\n.*--columns'),
        ("x,1.5,3\ny,2.5,4\nz,1,1\n", "looks like data.*\n.*--columns"),
        (
            "a,b\nx,1\nx,2\nb,a\n3,x\n",
            "line 4: the header comes again, with the columns in another order",
        ),
        ("a,b,c\n,kg,cm\nx,1,2\nx,2,3\nx,3,4\n", "line 2: this looks like a row of units"),
        ("a,b,c\n,-,$\nx,1,2\nx,2,3\nx,3,4\n", "line 2: this looks like a row of units"),
        ("a,b,c\n,-,-\nx,1,2\nx,2,3\nx,3,4\n", "line 2: this looks like a row of units"),
        ("a,b\n---,---\nx,1\nx,2\nx,3\n", "line 2: this looks like a row of units"),
        ("a,b\nx,1\nx,2\nSource: us\n", 'line 4: .*header has 2: "Source: us"'),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4: this looks like a totals row"),
        ("", "is empty"),
        ("\n \n", "is empty"),
    ],
)
def test_bad_input_error_has_location_and_cause(text, message, uses_kernels):
    with pytest.raises(DataError, match=rf"t\.csv.*{message}"):
        read_rows(write_file("t.csv", text), uses_kernels=uses_kernels)


@pytest.mark.parametrize(
    ("encoding", "line_number"), [("cp1252", 3), ("utf-16", 1), ("utf-16-le", 1)]
)
def test_non_utf8_input_requires_the_encoding_option(encoding, line_number):
    path = write_file("t.csv", "a,b\nx,1\né,2\n".encode(encoding))
    with pytest.raises(
        DataError, match=f"line {line_number}: the text is not UTF-8.\n.*--encoding"
    ):
        read_rows(path)
    assert read_rows(path, encoding=encoding) == [["x", "1"], ["é", "2"]]


def test_columns_option_supplies_a_missing_header():
    assert read_rows(write_file("t.csv", "1;2,5\n3;4\n"), columns="a,b") == [
        ["1", "2,5"],
        ["3", "4"],
    ]


def test_field_is_quoted_despite_a_leading_space():
    assert read_rows(write_file("t.csv", 'a, b\nx, "y, z" \nx, ""\n')) == [
        ["x", "y, z "],
        ["x", ""],
    ]


def test_read_yields_arrow_batches_of_text_from_several_inputs():
    inputs = [
        write_file("a.csv", "id,n\n007,1\n"),
        write_file("b.gz", gzip.compress(b"N;ID\n2;x\n")),
    ]
    table = pa.Table.from_batches(streamlearn.read(inputs))
    assert table.to_pylist() == [{"id": "007", "n": "1"}, {"id": "x", "n": "2"}]


@pytest.mark.slow
def test_row_size_and_column_count_limits_are_enforced():
    assert (
        len(read_rows(write_file("t.csv", f"a,b\nx,{'y' * 15_000_000}\nx,z\n"))[0][1]) == 15_000_000
    )
    with pytest.raises(DataError, match=r"line 3: .*16 MB"):
        read_rows(write_file("t.csv", f"a,b\nx,z\nx,{'y' * 17_000_000}\n"))
    with pytest.raises(DataError, match="limit is 20,000"):
        read_rows(write_file("t.csv", ",".join(f"c{n}" for n in range(20_001)) + "\n"))
