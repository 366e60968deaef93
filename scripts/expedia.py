"""Expedia's hotel recommendations: MAP@5 on later bookings, then a submission from the best.

The data directory contains train.csv, test.csv and destinations.csv.
"""

from pathlib import Path

import duckdb
import numpy as np
from example_utils import find_data_file, parse_directories, run_streamlearn, write_metrics


def write_components(destinations: Path, output_path: Path) -> None:
    """Write the top 3 principal components of the 149 `destinations` columns to `output_path`."""
    ids, *columns = duckdb.read_csv(str(destinations)).fetchnumpy().values()
    centred_values = np.column_stack(columns) - np.mean(columns, axis=1)
    axes = np.linalg.eigh(centred_values.T @ centred_values).eigenvectors[:, :-4:-1]
    table, header = np.column_stack([ids, centred_values @ axes]), "srch_destination_id,pc1,pc2,pc3"
    np.savetxt(output_path, table, "%d,%.5f,%.5f,%.5f", header=header, comments="")


data_directory, output_directory = parse_directories(__doc__)
train = find_data_file(data_directory, "train")
test = find_data_file(data_directory, "test")
model = output_directory / "hotel_cluster.model"
write_components(
    find_data_file(data_directory, "destinations"), output_directory / "components.csv"
)

LABEL = ["--label", "hotel_cluster", "--classes", "0..99", "-o", model]
COUNTS = ["--model", "counts", "--derive", "worth=if(is_booking = 1, 1, 0.15)", "--weight", "worth"]
DESTINATION = ["--key", "srch_destination_id"]
EXACT = ["--key", "user_location_*,hotel_market,orig_destination_distance", "-b", 25]
# The three date columns give calendar features, the lead time and the length of stay.
NET = ["--model", "net", "--time", "date_time", "--ignore", "user_id,is_booking,cnt"]
JOIN = ["--join", f"{output_directory / 'components.csv'}:srch_destination_id"]
METHODS = {  # options for training, options for all commands, and the training rows' filter
    "destination counts": ([*COUNTS, *DESTINATION], [], "true"),
    "exact match, then counts": ([*COUNTS, *EXACT, *DESTINATION], [], "true"),
    "net": (NET, JOIN, "is_booking = 1"),
}
TRAINING_PERIOD = "date_time < DATE '2014-08-01'"

metrics = {}
for name, (options, input_options, row_filter) in METHODS.items():
    training_filter = ["--where", f"{TRAINING_PERIOD} AND {row_filter}"]
    run_streamlearn("fit", train, *LABEL, *options, *input_options, *training_filter)
    validation_filter = ["--where", f"NOT {TRAINING_PERIOD} AND is_booking = 1"]
    scores = run_streamlearn("evaluate", model, train, *input_options, *validation_filter, "--json")
    metrics[name] = scores["map_at_k"]

options, input_options, row_filter = METHODS[max(metrics, key=metrics.__getitem__)]
run_streamlearn("fit", train, *LABEL, *options, *input_options, "--where", row_filter)
SUBMISSION = ["--id", "id", "--top", 5, "-o", output_directory / "submission.csv"]
run_streamlearn("predict", model, test, *input_options, *SUBMISSION)
metrics = {"the five commonest": scores["base_map_at_k"]} | metrics
write_metrics(output_directory, {f"MAP@5, {name}": value for name, value in metrics.items()})
