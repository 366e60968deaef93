"""`inspect`: the contents of a model file."""

from typing import Any

from streamlearn.io.source import SourceLike
from streamlearn.options import InspectOptions
from streamlearn.reports.diagnostics import find_top_features_in_source
from streamlearn.reports.summary import format_leak_warnings, format_model, format_passes
from streamlearn.runtime.plaintext import format_significant, format_text_table
from streamlearn.scoring.explanations import Explainer
from streamlearn.scoring.scorer import Scorer
from streamlearn.tasks.task import Task

MAX_PRINTED_CROSS_COUNT = 10


def inspect_model(
    model: Scorer, source: SourceLike | None, options: InspectOptions
) -> dict[str, Any]:
    """Return the hyperparameters, columns and top features of `model`, as in `inspect --json`.

    If `source` is not None, its rows supply the feature names that the model file omits.
    """
    schema, importances = model.schema, model.diagnostics.get("importance", {})
    setting_names = {"engine", "model", "bits", "seed", *model.spec.options} - {"vw_args"}
    settings = {
        name: value for name, value in vars(model.hyperparameters).items() if name in setting_names
    }
    columns = [
        {"name": column.name, "kind": column.kind, "importance": importances.get(column.name)}
        for column in sorted(schema.columns, key=lambda column: -importances.get(column.name, -1))
    ]
    # An older file may name the features of an ensemble member whose weight is 0.
    features = model.diagnostics.get("features") if model.predictor.get_linear_model() else None
    if source is not None and model.predictor.get_linear_model():
        features = find_top_features_in_source(model, source, options)
    baselines = Explainer(model, model.diagnostics.get("typical")).baselines
    return {
        "label": model.task.name,
        "classes": model.task.classes,
        "settings": settings,
        "weight": schema.weight,
        "derived": [f"{step.name}={step.sql}" for step in schema.preprocessing.derivations],
        "joins": [
            f"{join.file_name}:{join.left_key}={join.right_key}"
            for join in schema.preprocessing.joins
        ],
        "crosses": [[schema.names[index] for index in cross] for cross in schema.crosses],
        "keys": [[schema.names[index] for index in key] for key in schema.keys],
        "columns": columns,
        "left_out": schema.exclusion_reasons,
        "table": model.summary.get("table") or model.predictor.get_table_stats(),
        "features": None if features is None else features[: options.top],
        "baselines": dict(zip(model.task.formatter.output_names, baselines.tolist(), strict=True)),
        "training": model.summary,
    }


def format_inspection(inspection: dict[str, Any], task: Task) -> list[str]:
    """Format the result of `inspect_model` as lines of text."""
    summary = inspection["training"]
    members = {name: stats for name, stats in summary.get("members", {}).items() if stats["share"]}
    settings = (
        f"{name.replace('_', ' ')} {value}"
        for name, value in inspection["settings"].items()
        if value is not None
    )
    return [
        task.reporter.describe_label(),
        f"Settings: {', '.join(settings)}.",
        format_passes(summary),
        *format_model(summary | {"table": inspection["table"], "members": members}, task),
        *_format_preprocessing(inspection),
        "",
        *_format_column_table(inspection),
        "",
        *_format_features(inspection["features"], member_names=set(members)),
        *format_leak_warnings(summary.get("leaks", [])),
    ]


def _format_preprocessing(inspection: dict[str, Any]) -> list[str]:
    lines = [f"Weighted by {inspection['weight']}."] if inspection["weight"] else []
    lines += [f"Derived: {derivation}" for derivation in inspection["derived"]]
    lines += [f"Joined: {join}" for join in inspection["joins"]]
    for title, groups in (("Crosses", inspection["crosses"]), ("Keys", inspection["keys"])):
        text = "; ".join(map(",".join, groups[:MAX_PRINTED_CROSS_COUNT]))
        if len(groups) > MAX_PRINTED_CROSS_COUNT:
            text += f" and {len(groups) - MAX_PRINTED_CROSS_COUNT:,} more"
        if groups:
            lines.append(f"{title}: {text}.")
    return lines


def _format_column_table(inspection: dict[str, Any]) -> list[str]:
    rows = [
        [
            column["name"],
            column["kind"],
            "not measured" if column["importance"] is None else f"{column['importance']:.1%}",
        ]
        for column in inspection["columns"]
    ]
    rows += [[name, f"excluded: {reason}", ""] for name, reason in inspection["left_out"].items()]
    return format_text_table(["column", "read as", "importance"], rows, "<<>")


def _format_features(features: list[dict[str, Any]] | None, member_names: set[str]) -> list[str]:
    if features is None:
        if member_names and not member_names & {"linear", "pairs"}:
            return ["Only a linear member has named features, and its ensemble weight is 0."]
        return [
            "Features have names only in the linear model of numba and numpy, without --no-names."
        ]
    if not features:
        return []
    keys = ["class", "name"] if "class" in features[0] else ["name"]
    rows = [
        [
            format_significant(feature["weight"], decimals=3, sign="+"),
            f"{feature['support']:,}",
            *(feature[key] for key in keys),
        ]
        for feature in features
    ]
    header = ["weight", "rows", *keys[:-1], "feature"]
    return format_text_table(header, rows, ">>" + "<" * len(keys))
