"""Hotel cancellations, without the two columns that leak the label.

The last steps select the guests to call, and score and explain one booking over HTTP.

The data directory contains hotel_bookings.csv.
"""

import json
from http.client import HTTPConnection

from example_utils import (
    find_data_file,
    parse_directories,
    run_streamlearn,
    start_server,
    write_metrics,
)

import streamlearn

data_directory, output_directory = parse_directories(__doc__)
bookings, model = find_data_file(data_directory, "hotel_bookings"), output_directory / "hotel.model"

LABEL = ["--label", "is_canceled"]
FEATURES = [*LABEL, "--ignore", "reservation_status*", "--derive", "people=adults+children+babies"]
FIT = ["fit", bookings, *FEATURES, "--model", "auto"]
RANDOM_SPLIT = ["--time", "none", "--group", "none", "--holdout", "25%"]
TEST_PERIOD = (
    "arrival_date_year = 2017 AND arrival_date_month NOT IN ('January', 'February', 'March')"
)
# A false negative (an empty room) costs four times a false positive (an unnecessary call).
COSTS = "1,4"

run_streamlearn("profile", bookings, *LABEL, "--report", output_directory / "profile.html")

# arrival_date_ymd is assembled from the year, month and day columns.
run_streamlearn(*FIT, "--time", "arrival_date_ymd", "--where", f"NOT ({TEST_PERIOD})", "-o", model)
time_split_metrics = run_streamlearn(
    "evaluate", model, bookings, "--where", TEST_PERIOD, "--cost", COSTS, "--json"
)
run_streamlearn(
    "predict", model, bookings, "--where", TEST_PERIOD, "-o", output_directory / "submission.csv"
)

random_split_metrics = run_streamlearn(
    *FIT, *RANDOM_SPLIT, "-o", output_directory / "random.model", "--json"
)

booking = next(streamlearn.read(bookings, where=TEST_PERIOD)).slice(0, 1).to_pylist()[0]
booking["lead_time"] = 200
with start_server(model, "--explain", 3) as port:
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", "/predict", json.dumps(booking))
    prediction = json.load(connection.getresponse())
    connection.close()

probability, threshold = prediction["is_canceled"], time_split_metrics["threshold"]
decision = "call the guest" if probability > threshold else "do nothing"
print(f"\nA chance of {probability:.0%} against a threshold of {threshold:.0%}: {decision}.")
for rank in (1, 2, 3):
    print(f"  {prediction[f'effect_{rank}']:+.2f}  {prediction[f'reason_{rank}']}")

relative_cost = time_split_metrics["cost"] / time_split_metrics["base_cost"]
write_metrics(
    output_directory,
    {
        "accuracy, a random quarter": random_split_metrics["accuracy"],
        "AUC, a random quarter": random_split_metrics["auc"],
        "accuracy, later arrivals": time_split_metrics["accuracy"],
        "AUC, later arrivals": time_split_metrics["auc"],
        "cheapest threshold": threshold,
        "cost, as a share of treating all alike": relative_cost,
        "chance that one booking is cancelled": probability,
    },
)
