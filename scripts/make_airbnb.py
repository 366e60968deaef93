"""Generate files with the Airbnb schema: training users, test users and a web log.

--rows counts the log's rows. Users who give their age book more often, the language correlates with
the country, and those who book tend to take the action "pay".
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from generator_utils import (
    decode_categories,
    list_chunk_sizes,
    run_generator,
    sample_skewed,
    write_csv,
)

COUNTRIES = "NDF,US,other,FR,IT,GB,ES,CA,DE,NL,AU,PT"
ACTIONS = ",".join(
    ["pay", "show", "index", "search_results", "", *(f"action_{index}" for index in range(350))]
)


def generate_users(rng: np.random.Generator, user_count: int) -> tuple[pa.Table, np.ndarray]:
    def sample_category(choices: str) -> pa.Array:
        return decode_categories(choices, sample_skewed(rng, choices.count(",") + 1, user_count))

    first_active_times = np.datetime64("2010-01-01", "s") + np.sort(
        rng.integers(0, 150_000_000, user_count)
    ).astype("timedelta64[s]")
    creation_dates = first_active_times.astype("datetime64[D]") + (
        sample_skewed(rng, 300, user_count, 40)
    ).astype("timedelta64[D]")
    age = 18 + sample_skewed(rng, 60, user_count, 2)
    has_age = rng.random(user_count) < 0.6
    corruption_draws = rng.random(user_count)
    language = sample_skewed(rng, 5, user_count, 5)
    has_booked = rng.random(user_count) < np.where(has_age, 0.55, 0.2)
    destination = np.where(
        rng.random(user_count) < 0.6,
        np.array([1, 3, 4, 6, 8])[language],
        1 + sample_skewed(rng, 11, user_count),
    )
    table = {
        "id": pc.binary_join_element_wise(
            "u", pa.array(rng.permutation(user_count) * 7919).cast(pa.string()), "x"
        ),
        "date_account_created": creation_dates,
        "timestamp_first_active": pc.strftime(pa.array(first_active_times), "%Y%m%d%H%M%S"),
        "date_first_booking": pa.array(
            creation_dates + sample_skewed(rng, 365, user_count).astype("timedelta64[D]"),
            mask=~has_booked,
        ),
        "gender": sample_category("-unknown-,FEMALE,MALE,OTHER"),
        "age": pc.binary_join_element_wise(
            pa.array(
                np.select(
                    [corruption_draws < 0.01, corruption_draws < 0.02], [2015 - age, 105], age
                ),
                mask=~has_age,
            ).cast(pa.string()),
            "0",
            ".",
        ),
        "signup_method": sample_category("basic,facebook,google"),
        "signup_flow": sample_skewed(rng, 26, user_count, 6),
        "language": decode_categories("en,fr,it,es,de", language),
        "affiliate_channel": sample_category("direct,sem-brand,sem-non-brand,other,seo,api"),
        "affiliate_provider": sample_category("direct,google,other,craigslist,bing"),
        "first_affiliate_tracked": sample_category("untracked,linked,omg,,product"),
        "signup_app": sample_category("Web,iOS,Moweb,Android"),
        "first_device_type": sample_category(
            "Mac Desktop,Windows Desktop,iPhone,iPad,Other/Unknown"
        ),
        "first_browser": sample_category("Chrome,Safari,Firefox,-unknown-,IE"),
        "country_destination": decode_categories(COUNTRIES, destination * has_booked),
    }
    return pa.table(table), has_booked


def generate_sessions(
    rng: np.random.Generator, ids: pa.ChunkedArray, has_booked: np.ndarray, row_count: int
) -> Iterator[pa.Table]:
    for chunk_row_count in list_chunk_sizes(row_count):
        user = np.sort(rng.integers(0, len(ids), chunk_row_count))
        is_payment = rng.random(chunk_row_count) < np.where(has_booked[user], 0.02, 0.002)
        action = np.where(
            is_payment, 0, 1 + sample_skewed(rng, ACTIONS.count(","), chunk_row_count, 6)
        )
        yield pa.table(
            {
                "user_id": ids.take(pa.array(user, mask=rng.random(chunk_row_count) < 0.003)),
                "action": decode_categories(ACTIONS, action),
                "action_type": decode_categories("view,data,click,-unknown-,submit,", action % 6),
                "action_detail": decode_categories(
                    "p3,view_search_results,-unknown-,wishlist content,", action % 5
                ),
                "device_type": decode_categories(
                    "Mac Desktop,Windows Desktop,iPhone,-unknown-",
                    (user + sample_skewed(rng, 4, chunk_row_count, 6)) % 4,
                ),
                "secs_elapsed": pa.array(
                    rng.lognormal(7, 2.5, chunk_row_count).round().clip(0, 1.8e6),
                    mask=rng.random(chunk_row_count) < 0.013,
                ),
            }
        )


def generate_files(directory: Path, row_count: int) -> None:
    rng, user_count = np.random.default_rng(0), row_count * 11 // 400
    users, has_booked = generate_users(rng, user_count)
    training_user_count = user_count * 77 // 100
    first_logged_user = user_count // 2  # only the later users are in the log
    write_csv(directory / "train_users_2.csv", [users.slice(0, training_user_count)])
    test = users.slice(training_user_count).drop_columns("country_destination")
    write_csv(
        directory / "test_users.csv",
        [test.set_column(3, "date_first_booking", pa.nulls(len(test), pa.string()))],
    )
    write_csv(
        directory / "sessions.csv",
        generate_sessions(
            rng, users["id"][first_logged_user:], has_booked[first_logged_user:], row_count
        ),
    )


if __name__ == "__main__":
    run_generator(__doc__, generate_files, 400_000)
