"""Detect unsupported file formats by their magic bytes, and suggest a conversion."""

import re

from streamlearn.errors import DataError

UNPACK_ADVICE = "Unpack it, and pass the tables in it."
EXPORT_ADVICE = "Save the table as CSV or Parquet."
UNSUPPORTED_FORMATS = (
    (rb"(?s).{257}ustar(\0|  \0)", "a tar archive", "Unpack it, or pipe it in: tar -xOf FILE."),
    (rb"7z\xbc\xaf", "a 7-Zip archive", UNPACK_ADVICE),
    (rb"Rar!\x1a\x07", "a RAR archive", UNPACK_ADVICE),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4", "Pipe it in: lz4 -dc FILE."),
    (rb"\x1f\x9d", "compressed with compress (.Z)", "Pipe it in: gzip -dc FILE."),
    (rb"\x1f\x8b|PK\x03\x04|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY&SY", "packed twice", UNPACK_ADVICE),
    (rb"PAR1\x15", "a Parquet file inside a compressed one", "Unpack it first."),
    (rb"ARROW1\0|FEA1\0|\xff\xff\xff\xff", "a Feather (Arrow) file", EXPORT_ADVICE),
    (rb"\xd0\xcf\x11\xe0", "an Excel workbook or another office document", "Save it as CSV."),
    (rb"SQLite format 3\0", "an SQLite database", EXPORT_ADVICE),
    (rb"(?s).{8}DUCK.\0", "a DuckDB database", EXPORT_ADVICE),
    (rb"ORC[\0-\x08\x0b\x0c\x0e-\x1f]|ORC\n.\n", "an ORC file", EXPORT_ADVICE),
    (rb"Obj\x01", "an Avro file", EXPORT_ADVICE),
    (rb"\x89HDF", "an HDF5 file", EXPORT_ADVICE),
    (rb"\x93NUMPY", "a NumPy array", EXPORT_ADVICE),
    (rb"\x80[\x02-\x05]", "a Python pickle", EXPORT_ADVICE),
    (rb"(RDX\d\n)?X\n\0\0", "an R data file", EXPORT_ADVICE),
    (rb"\$FL[23]@|<stata_dta>", "an SPSS or Stata file", EXPORT_ADVICE),
    (rb"%PDF-", "a PDF document", EXPORT_ADVICE),
    (rb"(?i)\s*<(!doctype html|html|\?xml)", "a web page or XML", EXPORT_ADVICE),
)


def check_supported_format(head: bytes, name: str) -> None:
    if b"\0" not in head[:512] and head[:512].isascii() and head[:1] not in b"<%\n":
        return  # plain text: skip compiling the patterns, which would slow start-up
    for signature, description, advice in UNSUPPORTED_FORMATS:
        if re.match(signature, head):
            raise DataError(f"{name} is {description}, which cannot be read as a table.\n{advice}")
