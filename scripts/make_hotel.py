"""Generate a file with the schema, label leakage and row order of the hotel bookings file.

The cancellation probability depends on the deposit, the lead time and the guest count.
"""

import calendar
from pathlib import Path

import numpy as np
import pyarrow as pa
from generator_utils import decode_categories, run_generator, sample_skewed, write_csv


def generate_files(directory: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)

    def sample_counts(mean: float) -> np.ndarray:
        return rng.poisson(mean, row_count)

    def sample_category(choices: str) -> pa.Array:
        return decode_categories(choices, sample_skewed(rng, choices.count(",") + 1, row_count, 2))

    def sample_codes(value_count: int, missing_rate: float) -> np.ndarray:
        return np.where(
            rng.random(row_count) < missing_rate,
            "NULL",
            sample_skewed(rng, value_count, row_count).astype(str),
        )

    arrival = np.datetime64("2015-07-01") + rng.integers(0, 792, row_count)
    months = arrival.astype("datetime64[M]")
    lead_days, has_deposit = sample_skewed(rng, 500, row_count), rng.random(row_count) < 0.12
    adults, children, babies = 1 + sample_counts(0.9), sample_counts(0.15), sample_counts(0.02)
    score = -2.2 + 4 * has_deposit + lead_days / 150 + 1.5 * (adults + children + babies > 3)
    is_canceled = rng.random(row_count) < 1 / (1 + np.exp(-score))
    day_of_year = (arrival - arrival.astype("datetime64[Y]")).astype(int)
    table = {
        "hotel": sample_category("City Hotel,Resort Hotel"),
        "is_canceled": is_canceled.astype(int),
        "lead_time": lead_days,
        "arrival_date_year": months.astype(int) // 12 + 1970,
        "arrival_date_month": decode_categories(
            ",".join(calendar.month_name[1:]), months.astype(int) % 12
        ),
        "arrival_date_week_number": day_of_year // 7 + 1,
        "arrival_date_day_of_month": (arrival - months).astype(int) + 1,
        "stays_in_weekend_nights": sample_counts(0.9),
        "stays_in_week_nights": sample_counts(2.5),
        "adults": adults,
        "children": np.where(rng.random(row_count) < 0.001, "NA", children.astype(str)),
        "babies": babies,
        "meal": sample_category("BB,HB,SC,Undefined,FB"),
        "country": sample_category("PRT,GBR,FRA,ESP,DEU,ITA,NULL"),
        "market_segment": sample_category("Online TA,Offline TA/TO,Groups,Direct,Corporate"),
        "distribution_channel": sample_category("TA/TO,Direct,Corporate,GDS"),
        "is_repeated_guest": (rng.random(row_count) < 0.03).astype(int),
        "previous_cancellations": sample_counts(0.08),
        "previous_bookings_not_canceled": sample_counts(0.13),
        "reserved_room_type": sample_category("A,D,E,F,G"),
        "assigned_room_type": sample_category("A,D,E,F,G"),
        "booking_changes": sample_counts(0.2),
        "deposit_type": np.where(has_deposit, "Non Refund", "No Deposit"),
        "agent": sample_codes(300, 0.14),
        "company": sample_codes(300, 0.94),
        "days_in_waiting_list": sample_counts(0.05) * 30,
        "customer_type": sample_category("Transient,Transient-Party,Contract,Group"),
        "adr": rng.gamma(4, 25, row_count).round(2),
        "required_car_parking_spaces": sample_counts(0.06),
        "total_of_special_requests": sample_counts(0.6),
        "reservation_status": np.where(is_canceled, "Canceled", "Check-Out"),
        "reservation_status_date": np.where(
            is_canceled, arrival - lead_days // 2, arrival + np.timedelta64(3, "D")
        ),
    }
    row_order = np.lexsort((is_canceled, table["arrival_date_year"]))
    write_csv(directory / "hotel_bookings.csv", [pa.table(table).take(row_order)])


if __name__ == "__main__":
    run_generator(__doc__, generate_files, 20_000)
