"""Avazu's ad clicks: compare five learners on the last day, and submit the best one's predictions.

The data directory contains train.gz and test.gz.
"""

from example_utils import find_data_file, parse_directories, run_streamlearn, write_metrics

data_directory, output_directory = parse_directories(__doc__)
train = find_data_file(data_directory, "train")
test = find_data_file(data_directory, "test")
model = output_directory / "click.model"

FEATURES = ["--label", "click", "--ignore", "id", "--categorical", "C*,banner_pos,device_*"]
BACKTEST = ["--time", "hour", "--every", "day", "--folds", 1, "--json"]
LEARNERS = {
    "default": [],
    "linear": ["--model", "linear"],
    "crosses": ["-q", "*,*", "-b", 24],
    "net": ["--model", "net"],
    # This engine does not detect dates that have only digits.
    "Vowpal Wabbit": ["--engine", "vw", "--date", "hour:%y%m%d%H"],
}

losses = {}
for name, options in LEARNERS.items():
    summary = run_streamlearn("cv", train, *FEATURES, *options, *BACKTEST)
    losses[name] = summary["log_loss"]

run_streamlearn("fit", train, *FEATURES, *LEARNERS["linear"], "--time", "hour", "-o", model)
run_streamlearn("inspect", model, "--top", 10)

best_learner = min(losses, key=losses.__getitem__)
time_options = [] if best_learner == "Vowpal Wabbit" else ["--time", "hour"]
run_streamlearn("fit", train, *FEATURES, *LEARNERS[best_learner], *time_options, "-o", model)
run_streamlearn("predict", model, test, "--id", "id", "-o", output_directory / "submission.csv")
losses["base rate"] = summary["base_log_loss"]
write_metrics(output_directory, {f"log loss, {name}": loss for name, loss in losses.items()})
