"""Baselines that use other libraries: `python -m baselines FUNCTION ARGUMENT...`."""

import csv
import itertools
import sys


def fit_scikit_learn(path: str) -> None:
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.linear_model import SGDClassifier

    hasher, model = FeatureHasher(2**22, input_type="string"), SGDClassifier(loss="log_loss")
    with open(path, newline="") as file:
        reader = csv.reader(file)
        names = [f"{name}=" for name in next(reader)[2:]]
        while rows := list(itertools.islice(reader, 20_000)):
            features = hasher.transform(map(str.__add__, names, row[2:]) for row in rows)
            model.partial_fit(features, [row[1] for row in rows], classes=["0", "1"])


def convert_to_vw(path: str, output_path: str) -> None:
    with open(path, newline="") as file, open(output_path, "w") as out:
        reader = csv.reader(file)
        names = [f"{name}=" for name in next(reader)[2:]]
        for row in reader:
            features = " ".join(map(str.__add__, names, row[2:]))
            out.write(f"{'1' if row[1] == '1' else '-1'} |a {features}\n")


def count_with_pandas(path: str, *keys: str) -> None:
    import pandas as pd

    columns = [key.split(",") for key in keys]
    frame = pd.read_csv(path, usecols=[*itertools.chain(*columns), "is_booking", "hotel_cluster"])
    frame["weight"] = 0.15 + 0.85 * frame.is_booking
    for key in columns:
        frame.groupby([*key, "hotel_cluster"], sort=False).weight.sum()


def _read_frame(path: str):
    """Read `path` with Arrow, the fastest reader, and convert timestamps to numeric features."""
    from pyarrow.csv import read_csv

    frame = read_csv(path).to_pandas(strings_to_categorical=True)
    for name in frame.select_dtypes("datetime"):
        timestamps = frame[name].dt
        frame[f"{name}_hour"], frame[f"{name}_weekday"] = timestamps.hour, timestamps.weekday
        frame[name] = frame[name].astype("int64")
    return frame


def fit_lightgbm(path: str, label: str, ignored_column: str, model: str) -> None:
    """Train LightGBM on `path`, save it to `model`, and print the tree count.

    Uses 255 leaves, learning rate 0.1, and early stopping on the last 5% of the rows.
    """
    import lightgbm

    rows = _read_frame(path).drop(columns=ignored_column)
    labels, split_index = rows.pop(label), len(rows) * 19 // 20
    training_data = lightgbm.Dataset(rows[:split_index], labels[:split_index])
    booster = lightgbm.train(
        {"objective": "binary", "num_leaves": 255, "learning_rate": 0.1, "verbose": -1},
        training_data,
        num_boost_round=2000,
        valid_sets=[training_data.create_valid(rows[split_index:], labels[split_index:])],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
    )
    booster.save_model(model)
    print(booster.best_iteration)


def _predict_probabilities(rows, model: str):
    import lightgbm

    booster = lightgbm.Booster(model_file=model)
    return booster.predict(rows[booster.feature_name()])


def predict_lightgbm(path: str, model: str, output_path: str) -> None:
    import pyarrow.csv

    pyarrow.csv.write_csv(
        pyarrow.table({"p": _predict_probabilities(_read_frame(path), model)}), output_path
    )


def evaluate_lightgbm(path: str, label: str, model: str) -> None:
    from sklearn.metrics import log_loss

    rows = _read_frame(path)
    print(log_loss(rows[label], _predict_probabilities(rows, model)))


def convert_to_json_lines(path: str, output_path: str) -> None:
    import pandas as pd

    with open(output_path, "w") as out:
        for frame in pd.read_csv(path, chunksize=200_000):
            frame.to_json(out, orient="records", lines=True)


def convert_to_parquet(path: str, output_path: str) -> None:
    from pyarrow import csv, parquet

    convert_options = csv.ConvertOptions(column_types={"id": "uint64"})  # Arrow would round them
    parquet.write_table(csv.read_csv(path, convert_options=convert_options), output_path)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
