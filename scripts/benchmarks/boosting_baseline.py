"""Train LightGBM or CatBoost on a CSV with typical settings; print the time and the test loss.

The time includes reading the training file and training. The loss is log loss, or RMSE.
"""

import argparse
import json
import time

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split


def fit_lightgbm(rows: pd.DataFrame, labels: pd.Series, is_regression: bool):
    """Train LightGBM on `rows` and `labels`.

    Uses learning rate 0.05, native categorical features, and early stopping on 10% of the rows.
    """
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    estimator_type = LGBMRegressor if is_regression else LGBMClassifier
    training_rows, validation_rows, training_labels, validation_labels = train_test_split(
        rows, labels, test_size=0.1, random_state=0
    )
    return estimator_type(learning_rate=0.05, n_estimators=5000, verbose=-1).fit(
        training_rows,
        training_labels,
        eval_set=[(validation_rows, validation_labels)],
        callbacks=[early_stopping(50, verbose=False)],
    )


def fit_catboost(rows: pd.DataFrame, labels: pd.Series, is_regression: bool):
    """Train CatBoost on `rows` and `labels` with default hyperparameters.

    Columns of long strings are passed as text features.
    """
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator_type = CatBoostRegressor if is_regression else CatBoostClassifier
    string_columns = list(rows.select_dtypes("category"))
    text_columns = [
        name for name in string_columns if rows[name].astype(str).str.count(" ").mean() > 10
    ]
    categorical_columns = [name for name in string_columns if name not in text_columns]
    rows[text_columns] = rows[text_columns].astype(object)
    return estimator_type(verbose=False, allow_writing_files=False).fit(
        rows, labels, cat_features=categorical_columns, text_features=text_columns or None
    )


def read_table(
    path: str, label: str, template: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, pd.Series]:
    rows = pd.read_csv(path, low_memory=False)
    labels = rows.pop(label)
    for name in rows if template is None else template.select_dtypes(exclude=["number", "bool"]):
        if template is not None or not pd.api.types.is_numeric_dtype(rows[name]):
            is_category = template is None or template[name].dtype == "category"
            rows[name] = rows[name].fillna("").astype(str)
            rows[name] = rows[name].astype("category" if is_category else object)
    return rows, labels


def main() -> None:
    trainers = {"lightgbm": fit_lightgbm, "catboost": fit_catboost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=trainers)
    for name in ("train", "test", "label"):
        parser.add_argument(name)
    parser.add_argument("--regression", action="store_true", help="the label is numeric")
    arguments = parser.parse_args()
    __import__(arguments.library)
    start_time = time.perf_counter()
    rows, labels = read_table(arguments.train, arguments.label)
    model = trainers[arguments.library](rows, labels, arguments.regression)
    seconds = time.perf_counter() - start_time
    rows, labels = read_table(arguments.test, arguments.label, template=rows)
    if arguments.regression:
        loss = root_mean_squared_error(labels, model.predict(rows))
    else:
        loss = log_loss(labels, np.asarray(model.predict_proba(rows)), labels=model.classes_)
    print(json.dumps({"seconds": seconds, "loss": loss}))


if __name__ == "__main__":
    main()
