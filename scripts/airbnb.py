"""Predict whether and where Airbnb users first book, validating on the last 10% of the users.

The data directory contains train_users_2.csv, test_users.csv and sessions.csv.
"""

import duckdb
from example_utils import find_data_file, parse_directories, run_streamlearn, write_metrics

import streamlearn

# One row for each user. `median` keeps every value in memory, but a sort can spill to disk.
ACTIVITY = """
WITH actions AS (
    SELECT user_id, replace(concat(action, '/', action_type, '/', action_detail), ' ', '_') AS word,
        count(*) AS times
    FROM log GROUP BY ALL
), words AS (
    SELECT user_id, sum(times) AS action_count,
        string_agg(word || ' ' || word || '*' || floor(log2(times))::INT, ' ') AS actions
    FROM actions GROUP BY ALL
), devices AS (
    SELECT user_id, arg_max(device_type, (times, device_type)) AS usual_device
    FROM (SELECT user_id, device_type, count(*) AS times FROM log GROUP BY ALL) GROUP BY ALL
), ranked AS (
    SELECT user_id, secs_elapsed::DOUBLE AS secs, count(*) OVER (PARTITION BY user_id) AS total,
        row_number() OVER (PARTITION BY user_id ORDER BY secs_elapsed::DOUBLE) AS row_rank
    FROM log WHERE secs_elapsed IS NOT NULL
), pauses AS (
    SELECT user_id, sum(secs) AS secs_sum, round(avg(secs), 1) AS secs_mean, min(secs) AS secs_min,
        max(secs) AS secs_max, round(var_samp(secs)) AS secs_variance,
        avg(secs) FILTER (2 * row_rank BETWEEN total AND total + 2) AS secs_median,
        count_if(secs < 3600) AS short_pauses, count_if(secs > 300000) AS long_pauses
    FROM ranked GROUP BY ALL
)
FROM words JOIN devices USING (user_id) LEFT JOIN pauses USING (user_id) WHERE user_id <> ''
"""

data_directory, output_directory = parse_directories(__doc__)
train = find_data_file(data_directory, "train_users_2")
test = find_data_file(data_directory, "test_users")
activity_path, model = output_directory / "activity.csv", output_directory / "country.model"

limits = {"memory_limit": "900MB", "temp_directory": str(output_directory / "spill")}
with duckdb.connect(config={**limits, "preserve_insertion_order": False}) as database:
    columns = ["user_id", "action", "action_type", "action_detail", "device_type", "secs_elapsed"]
    database.execute(f"CREATE TEMP TABLE log ({' TEXT, '.join(columns)} TEXT)")
    # streamlearn reads the file, because DuckDB cannot open a zip archive.
    for batch in streamlearn.read(find_data_file(data_directory, "sessions")):
        database.from_arrow(batch).select("nullif(COLUMNS(*), '')").insert_into("log")
    database.sql(ACTIVITY).write_csv(str(activity_path))

JOIN = ["--join", f"{activity_path}:id=user_id"]
FEATURES = [
    *[*JOIN, "--tokens", "actions", "--na", "-unknown-", "--ignore", "id,date_first_booking"],
    *["--derive", "age=if(age > 1000, 2015 - age, age)"],
    *["--derive", "age=CASE WHEN age BETWEEN 16 AND 95 THEN age END"],
]
TIME = ["--time", "timestamp_first_active"]
# Only recent users have sessions, as the test users do. The folds of --time reach further back.
COUNTRY, VALIDATION = ["--label", "country_destination"], ["--holdout", "last:10%", "--json"]

run_streamlearn(
    "profile", train, *COUNTRY, "--na", "-unknown-", "--report", output_directory / "profile.html"
)

BOOKED = ["--derive", "booked=country_destination <> 'NDF'", "--label", "booked", "--l1", 10]
# These weights describe all users, so the rows get no recency weights.
booking_summary = run_streamlearn(
    "fit", train, *FEATURES, *BOOKED, "--time", "none", *VALIDATION, "-o", model
)
run_streamlearn("inspect", model, "--top", 15)
metrics = {"AUC, books or not": booking_summary["auc"]}

for name in ("linear", "net", "auto"):
    summary = run_streamlearn(
        "fit", train, *FEATURES, *COUNTRY, *TIME, "--model", name, *VALIDATION, "-o", model
    )
    metrics |= {f"NDCG@5, {name}": summary["ndcg_at_k"], f"macro AUC, {name}": summary["auc"]}
metrics["NDCG@5, base rate"] = summary["base_ndcg_at_k"]

run_streamlearn("fit", train, *FEATURES, *COUNTRY, *TIME, "-o", model)
SUBMISSION = ["--id", "id", "--top", 5, "--long", "--as", "country"]
run_streamlearn(
    "predict", model, test, *JOIN, *SUBMISSION, "-o", output_directory / "submission.csv"
)
write_metrics(output_directory, metrics)
