"""Format the result of `tune` as text."""

from typing import Any

from streamlearn.runtime.plaintext import format_significant, format_text_table
from streamlearn.tasks.task import Task

TUNED_HYPERPARAMETERS = ("learning_rate", "l1", "l2", "bits", "hidden")


def format_tuning_result(result: dict[str, Any], task: Task) -> list[str]:
    """Format `result`, the dict of `tune --json`, as lines of text."""
    loss_key, loss_title = task.evaluator.loss_key, task.evaluator.loss_title
    names = [name for name in TUNED_HYPERPARAMETERS if name in result["trials"][0]]
    trial_by_role = {"defaults": 1, "best": result["winner"]}
    rows = []
    for trial in result["trials"]:
        early_loss, final_loss = trial[f"early_{loss_key}"], trial[loss_key]
        rows.append(
            [
                str(trial["trial"]),
                *(f"{trial[name]:g}" for name in names),
                str(len(trial["crosses"])),
                "diverged" if early_loss is None else format_significant(early_loss, decimals=5),
                "dropped" if final_loss is None else format_significant(final_loss, decimals=5),
                " ".join(role for role in trial_by_role if trial_by_role[role] == trial["trial"]),
            ]
        )
    titles = [name.replace("_", " ") for name in names]
    header = ["trial", *titles, "crosses", "early loss", loss_title, ""]
    return [
        f"{loss_title[0].upper()}{loss_title[1:]} on the held-out rows:",
        *format_text_table(header, rows, ">" * (len(header) - 1) + "<"),
        "",
        f"The saved model was trained on all {result['rows']:,} rows, as this command would:",
        result["command"],
    ]
