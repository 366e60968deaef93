"""Malformed or ambiguous input is read with the correct row count, or raises an error."""

import bz2
import csv
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.feather
import pytest
from helpers import (
    parse_csv,
    read_output_line,
    read_text_batches,
    run_command,
    run_python,
    start_command,
    write_file,
)

import streamlearn
from streamlearn import DataError
from streamlearn.io import compression
from streamlearn.io.csv import blocks

CODECS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}
ROWS = [[f"x{n * n}", str(n)] for n in range(900)]
LINES = ["a,b\n", *(",".join(row) + "\n" for row in ROWS)]
PARTS = ["".join(LINES[start_index : start_index + 301]).encode() for start_index in (0, 301, 602)]
both_engines = pytest.mark.parametrize("uses_kernels", [True, False])


def read_rows(source, uses_kernels=True, **options):
    source = write_file("t.csv", source) if isinstance(source, str | bytes) else source
    batches = read_text_batches(source, uses_kernels, **options)
    return [batch.get_row(row) for batch in batches for row in range(len(batch))]


@pytest.fixture(params=[7, 1 << 20])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(blocks, "HEADER_SEARCH_LINE_COUNT", 3)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("padding_length", [0, 4, 1000])
@pytest.mark.parametrize("chunk_bytes", [50, 1 << 18])
def test_every_stream_of_a_file_is_read(codec, padding_length, chunk_bytes, monkeypatch):
    monkeypatch.setattr(compression, "READ_BYTES", chunk_bytes)
    monkeypatch.setattr(compression, "CHUNK_BYTES", chunk_bytes)
    compressed_data = b"".join(
        CODECS[codec](part) + bytes(padding_length) for part in [*PARTS, b""]
    )
    assert read_rows(compressed_data) == ROWS


@pytest.mark.parametrize("codec", CODECS)
def test_corruption_in_a_later_stream_is_an_error(codec):
    first_stream, second_stream, third_stream = map(CODECS[codec], PARTS)
    for corrupt_stream in (
        b"?" + second_stream[1:],
        second_stream[:2] + b"??" + second_stream[4:],
        second_stream[:-9],
        b"junk",
    ):
        with pytest.raises(DataError, match=r"t\.csv.*truncated or damaged"):
            read_rows(first_stream + corrupt_stream + third_stream)
    with pytest.raises(DataError, match="truncated or damaged"):
        read_rows(first_stream + second_stream[:3])


@both_engines
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("row_distance", [1, 2, 100])
@pytest.mark.parametrize("template", ["{0}\t{1}", "{1}\t{0}", "id{1}\t{0}\tword {1}"])
def test_unpaired_quotes_do_not_merge_rows(template, row_distance, line_ending, uses_kernels):
    texts = [f"item {n % 9}" for n in range(300)]
    texts[100], texts[100 + row_distance] = '"best ever', 'screen of 15"'
    lines = [
        template.format("text", "y"),
        *(template.format(t, n % 2) for n, t in enumerate(texts)),
    ]
    text = line_ending.join(lines) + line_ending
    with pytest.raises(
        DataError, match=rf"line 102: .* line {102 + row_distance}.*\n.*--quote none"
    ):
        read_rows(text, uses_kernels, skip_bad_rows=True)
    assert read_rows(text, uses_kernels, quote="none") == [
        text_line.split("\t") for text_line in lines[1:]
    ]
    assert len(read_rows(text, uses_kernels, quote='"')) == 300 - row_distance


@both_engines
@pytest.mark.parametrize(
    "row",
    [
        ["Hello, world\nbye", "1"],
        ["Hello,world\nbye", "1"],
        ["Hi, Bob\n\nyes, do\nbye", "spam"],
        ["Bob", "12 High St\nOslo, Norway"],
        ["7", "12 High St\nOslo,Norway"],
        ["7", "one\ntwo", "x"],
    ],
)
def test_quoted_multiline_fields_are_accepted(row, uses_kernels):
    single_line_row = [cell.partition("\n")[0].replace(",", "") for cell in row]
    for rows in ([row], [row] * 5, [single_line_row] * 20 + [row]):
        csv.writer(buffer := io.StringIO()).writerows([list("abc")[: len(row)], *rows])
        assert read_rows(buffer.getvalue(), uses_kernels, delimiter=",") == rows


@both_engines
@pytest.mark.parametrize("quoting", [csv.QUOTE_NONE, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_escapes_written_by_the_csv_module_round_trip(quoting, uses_kernels, any_block_size):
    rng, fragments = random.Random(quoting), ["a", "é", '"', "\\", ",", "\n", "\r\n", "N"]
    rows = [[f"k{n}", *("".join(rng.choices(fragments, k=3)) for _ in "ab")] for n in range(60)]
    buffer, line_numbers = io.StringIO("k,a,b\r\n", newline=""), []
    buffer.seek(0, io.SEEK_END)
    for row in rows:
        line_numbers.append(len(buffer.getvalue().splitlines()) + 1)
        csv.writer(buffer, quoting=quoting, escapechar="\\", doublequote=False).writerow(row)
    options = {"escape": "\\", "delimiter": ",", "quote": '"'}
    assert read_rows(buffer.getvalue(), uses_kernels, **options) == rows
    assert [
        n
        for batch in read_text_batches("t.csv", uses_kernels, **options)
        for n in batch.line_numbers
    ] == line_numbers


def test_escape_before_an_ordinary_character_is_literal():
    assert read_rows("a,b\n\\N,C:\\temp\nx,y\\", escape="\\") == [["\\N", "C:\\temp"], ["x", "y\\"]]
    assert read_rows('a,b\n"C:\\dir\\",1\n\n') == [["C:\\dir\\", "1"]]


@both_engines
@pytest.mark.parametrize(
    "row", [r'"say \"a\", twice",1', r'"say \"a\" twice",1', r'"15\"",1', r"a\,b,1", r'"a\", b",1']
)
def test_backslash_error_suggests_the_escape_option(row, uses_kernels):
    with pytest.raises(DataError, match=r"line 5: .*\n.*--escape"):
        read_rows("a,b\n" + '"x",0\n' * 3 + f"{row}\n" + '"x",0\n' * 3, uses_kernels)


def test_quote_option_accepts_single_quotes():
    assert read_rows("'a','b'\n'x,''y','\"'\n", quote="'") == [["x,'y", '"']]


@pytest.mark.parametrize("first_row", ['"1",5,1', '"1",5,', '"Mazda",5,1'])
def test_error_identifies_r_row_names(first_row):
    with pytest.raises(DataError, match=r"line \d: .*\n.*row names"):
        read_rows(f'"x","y"\n{first_row}\n"2",6,0\n"3",7,1\n"4",7,1\n')


@both_engines
def test_only_trailing_empty_rows_are_dropped(uses_kernels, any_block_size):
    text = "a,b\n,\nx,1\n" + ",\n\n" * 9 + 'y,2\n , \n"",""\n' + ",\r\n" * 9 + "\n"
    result = [[cell.strip() for cell in row] for row in read_rows(text, uses_kernels)]
    assert result == [["", ""], ["x", "1"], *[["", ""]] * 9, ["y", "2"], ["", ""], ["", ""]]
    for delimiter in (None, " "):
        column = read_rows('a\nx\n\n"y" \n""\n\n\n', uses_kernels, delimiter=delimiter)
        assert [cell.strip() for (cell,) in column] == ["x", "", "y", ""]


@pytest.mark.slow
def test_row_without_values_gets_a_prediction(model_path):
    header, row = "ref,city,nights,price,arrival\n", "r,Oslo,3,99.5,2023-05-01\n"
    path = write_file("t.csv", header + row + ",,,,\n" + row + ",,,,\n")
    _, first_row, empty_row, last_row = parse_csv(run_command("predict", model_path, path).stdout)
    expected = streamlearn.load(model_path).predict_one(dict.fromkeys(header.strip().split(",")))
    assert first_row == last_row and float(empty_row[0]) == pytest.approx(expected)
    assert len(parse_csv(run_command("predict", model_path, path, "--id", "ref").stdout)) == 3
    with start_command("predict", model_path) as process:
        process.stdin.write(f"{header},,,,\n".encode())
        assert [read_output_line(process), read_output_line(process)][1] == empty_row[0] + "\n"
        process.stdin.close()


def create_tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.add(write_file("inner.csv", PARTS[0]))
    return buffer.getvalue()


def create_feather():
    pyarrow.feather.write_feather(pa.table({"a": [1, 2]}), buffer := io.BytesIO())
    return buffer.getvalue()


def create_zip(*names, method=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, PARTS[0])
            archive.getinfo(name).compress_type = method or zipfile.ZIP_STORED
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("create_content", "message"),
    [
        (create_tar, "tar archive"),
        (lambda: gzip.compress(create_tar()), "tar archive"),
        (create_feather, "Feather"),
        (lambda: create_zip("[Content_Types].xml", "xl/workbook.xml"), "workbook"),
        (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "workbook"),
        (lambda: create_zip("t.csv", method=9), "Deflate64"),
        (lambda: gzip.compress(gzip.compress(PARTS[0])), "packed twice"),
        (lambda: b"<!DOCTYPE html>\n<p>Not found", "web page"),
    ],
)
def test_unsupported_format_error_has_advice(create_content, message):
    with pytest.raises(DataError, match=rf"t\.csv.*{message}.*\n\w+"):
        read_rows(create_content())


def test_internal_error_is_not_reported_as_corruption(monkeypatch):
    monkeypatch.setattr(blocks, "find_last_row_end", lambda *_: 1 // 0)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2000)
    with pytest.raises(ZeroDivisionError):
        read_rows(gzip.compress(b"".join(PARTS)))


def test_a_pipe_is_read_without_fcntl_or_select_as_on_windows():
    result = run_python("""
import os, sys
sys.modules["fcntl"] = None
import streamlearn
from streamlearn.io import streams
streams.CAN_POLL, streams.select = False, None
read_descriptor, write_descriptor = os.pipe()
os.write(write_descriptor, b"a,b\\n" + b"x,1\\n" * 200)
print(len(next(streamlearn.read(open(read_descriptor, "rb", 0), threads=1))))
""")
    assert result.stdout == "200\n"


@pytest.mark.parametrize("uses_kernels", [True, False])
def test_a_blank_line_in_a_single_column_is_an_empty_cell(uses_kernels):
    assert read_rows(io.BytesIO(b"x\n1\n\n2\n"), uses_kernels) == [["1"], [""], ["2"]]
