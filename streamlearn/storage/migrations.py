"""Migrate a stored model to the current format. No other module handles old formats.

Each migration sets new fields to values that leave the model's predictions unchanged.
"""

from typing import Any

import numpy as np

from streamlearn.runtime.arithmetic import Array

Description = dict[str, Any]
Arrays = dict[str, Array]


def migrate_to_current_format(version: int, description: Description, arrays: Arrays) -> None:
    """Migrate `description` and `arrays` in place, from format `version` to the current one."""
    for migrate in MIGRATIONS[version - 1 :]:
        migrate(description, arrays)


def _migrate_from_format_1(description: Description, arrays: Arrays) -> None:
    _migrate_schema_from_format_1(description["schema"])
    options = description["summary"].get("options", {})
    description["labels"]["is_positive_given"] = "positive" in options
    description["task"] = "classification"
    del description["class_weights"]
    if description["settings"]["model"] == "net":
        _migrate_network_from_format_1(description["summary"], arrays)


def _migrate_network_from_format_1(summary: Description, arrays: Arrays) -> None:
    """Convert the network and its linear model in `summary` and `arrays` to ensemble members."""
    losses, weight_grid = arrays.pop("share_losses"), np.linspace(0, 1, 11)
    for name in list(arrays):
        member = "linear" if name in ("slots", "pairs", "rows") else "net"
        arrays[f"{member}.{name}"] = arrays.pop(name)
    net_weight = float(weight_grid[(losses + 8 * weight_grid**2).argmin()].round(1))
    arrays["shares"] = np.array([1 - net_weight, net_weight], np.float32)
    # The last item is the total row weight, which format 1 lacks, so it is estimated.
    arrays["mix_losses"] = np.append(losses, 2 * losses.min())
    del summary["table"]["net_percent"]
    member_weights = {"linear": round(1 - net_weight, 1), "net": net_weight}
    summary["members"] = {
        name: {"share": weight, "loss": None} for name, weight in member_weights.items()
    }


def _migrate_schema_from_format_1(schema: Description) -> None:
    preprocessing = schema["preparation"] = schema.pop("recipe") | {"decimal_mark": ""}
    for column in (*schema["columns"], *preprocessing["sources"]):
        if column["kind"] != "tokens":
            del column["words"]
        if column["kind"] in ("number", "date"):
            column["single_below"] = 0.0
        else:
            del column["knots"], column["ranks"], column["codes"], column["whole"]
        if column["kind"] == "number":
            column["unit"] = None
        if column["kind"] != "date":
            del column["date_format"], column["day_first"]
        elif "%f" in (column["date_format"] or ""):
            # In format 1, %f matched no value, so the default formats applied.
            column["date_format"] = None


def _migrate_from_format_2(description: Description, arrays: Arrays) -> None:
    _migrate_schema_from_format_2(description["schema"])
    if "net.average" in arrays:
        _migrate_network_from_format_2(arrays)
    for prefix in ("", "trees."):
        if f"{prefix}tree_sizes" in arrays:
            _migrate_trees_from_format_2(arrays, prefix)


def _migrate_schema_from_format_2(schema: Description) -> None:
    """Set the legacy flags in `schema`. Other new fields are inferred and keep their defaults."""
    preprocessing = schema["preparation"]
    preprocessing.update(
        uses_legacy_text=True, uses_legacy_sql_values=True, allows_hash_function=True
    )
    for column in (*schema["columns"], *preprocessing["sources"]):
        if column["kind"] == "number":
            column["reads_infinity"] = False


def _migrate_network_from_format_2(arrays: Arrays) -> None:
    """Merge the latest weights in `arrays` into the running average, as format 2 scoring did."""
    average_weights, latest_weights = arrays.pop("net.average"), arrays.pop("net.latest")
    snapshot_count = abs(int(arrays["net.counters"][1]))
    averaging_rate = np.float32(3 / (snapshot_count + 3))
    arrays["net.weights"] = average_weights + (latest_weights - average_weights) * averaging_rate
    arrays["net.weights_steps"] = np.ones(len(average_weights), np.float32)


def _migrate_trees_from_format_2(arrays: Arrays, prefix: str) -> None:
    del arrays[f"{prefix}seen"]
    key_count, field_count = arrays[f"{prefix}key_entries"].shape
    max_bits = ((64 << 20) // (4 + 4 * field_count)).bit_length() - 1
    slot_bits = max(min((2 * key_count).bit_length(), max_bits), 4)
    arrays[f"{prefix}key_slot_count"] = np.array([1 << slot_bits])
    values, tree_count = arrays[f"{prefix}leaf_values"], len(arrays[f"{prefix}tree_sizes"])
    arrays[f"{prefix}base_scores"], arrays[f"{prefix}leaf_values"] = values[:1], values[1:]
    arrays[f"{prefix}leaf_values_steps"] = np.ones(tree_count - 1, np.float32)


MIGRATIONS = (_migrate_from_format_1, _migrate_from_format_2)
