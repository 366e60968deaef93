"""Write a table of a given shape: `python -m make_shape SHAPE ROWS OUT`."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from generator_utils import sample_skewed

CHUNK_CELL_COUNT = 2_000_000


def sample_words(
    rng: np.random.Generator, size: int, letters: str, vocabulary_size: int = 5000
) -> pa.Array:
    vocabulary_rng = np.random.default_rng(vocabulary_size)
    vocabulary = [
        "".join(vocabulary_rng.choice(list(letters), vocabulary_rng.integers(3, 11)))
        for _ in range(vocabulary_size)
    ]
    return pa.array(vocabulary).take(sample_skewed(rng, vocabulary_size, size))


def generate_columns(shape: str, rng: np.random.Generator, row_count: int) -> list[pa.Array]:
    ascii_letters = "abcdefghijklmnopqrstuvwxyz"
    if shape in ("narrow", "classes", "accented"):
        letters = ascii_letters + "éèüñçøåßłž" if shape == "accented" else ascii_letters
        column_count = {"narrow": 4, "classes": 10, "accented": 20}[shape]
        return [sample_words(rng, row_count, letters) for _ in range(column_count)]
    if shape == "wide":
        return [
            pa.array(
                sample_skewed(rng, 50, row_count)
                if index % 2
                else rng.normal(size=row_count).round(3)
            )
            for index in range(1999)
        ]
    if shape == "numbers":
        return [
            pa.array(
                rng.normal(0, 100, row_count).round(4) if index % 3 else rng.normal(size=row_count)
            )
            for index in range(30)
        ]
    if shape == "sparse":
        counts = (rng.pareto(1, (30, row_count)) * 5).astype(np.int64)
        columns = [pa.array(values, mask=rng.random(row_count) < 1 / 3) for values in counts[1:]]
        return [*columns, pa.array(counts[0])]
    if shape == "dates":
        timestamps = [
            pa.array(rng.integers(1.4e9, 1.7e9, row_count).astype("datetime64[s]"))
            for _ in range(4)
        ]
        date_formats = ("%Y-%m-%d %H:%M:%S", "%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y %H:%M")
        return [
            *(
                pc.strftime(values, date_format)
                for values, date_format in zip(timestamps, date_formats, strict=True)
            ),
            sample_words(rng, row_count, ascii_letters),
        ]
    offsets = np.append(0, rng.integers(20, 200, row_count).cumsum()).astype(np.int32)
    letters = ascii_letters * 8 + ',."' + "éèüç’" * (shape == "prose")
    word_lists = pa.ListArray.from_arrays(offsets, sample_words(rng, offsets[-1], letters, 30_000))
    return [pc.binary_join(word_lists, " "), sample_words(rng, row_count, ascii_letters)]


def write_table(shape: str, row_count: int, path: Path) -> None:
    rng = np.random.default_rng(0)
    chunk_row_count = CHUNK_CELL_COUNT // {"wide": 2000, "text": 100, "prose": 100}.get(shape, 10)
    with open(path, "wb") as output_file:
        for start in range(0, row_count, chunk_row_count):
            columns = generate_columns(shape, rng, min(chunk_row_count, row_count - start))
            signal = pc.binary_length(columns[-1].cast(pa.string())).to_numpy()
            class_count = 100 if shape == "classes" else 2
            has_signal = rng.random(len(signal)) < 0.5
            random_labels = rng.integers(0, class_count, len(signal))
            label = np.where(has_signal, signal, random_labels) % class_count
            table = pa.table(
                [label, *columns], ["click", *(f"c{index}" for index in range(len(columns)))]
            )
            quoting = "needed" if shape in ("text", "prose") else "none"
            pyarrow.csv.write_csv(
                table,
                output_file,
                pyarrow.csv.WriteOptions(include_header=not start, quoting_style=quoting),
            )


if __name__ == "__main__":
    write_table(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
