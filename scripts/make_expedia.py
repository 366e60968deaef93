"""Generate files with the Expedia schema: train, test and destinations.

Each destination has its own hotels. The distance from a user's city nearly identifies the hotel,
and cluster probabilities depend on the destination's latent type and the stay length.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from generator_utils import list_chunk_sizes, run_generator, sample_skewed, write_csv

HOTEL_COUNT, TYPE_COUNT, SECONDS_PER_DAY = 40, 8, 86_400  # hotels in each destination


class SearchSimulator:
    def __init__(self, row_count: int) -> None:
        rng = np.random.default_rng(0)
        self.destination_count = min(max(row_count // 200, 50), 62_106)
        self.city_count = max(row_count // 800, 20)
        self.destination_types = rng.integers(0, TYPE_COUNT, self.destination_count)
        cluster_offsets = sample_skewed(rng, 25, self.destination_count * HOTEL_COUNT, 1.5)
        clusters = self.destination_types[:, None] * 12 + cluster_offsets.reshape(-1, HOTEL_COUNT)
        self.hotel_clusters = clusters % 100
        self.type_embeddings = rng.normal(0, 1, (TYPE_COUNT, 3)) @ rng.normal(0, 0.03, (3, 149))

    def generate_destinations(self) -> pa.Table:
        """Return the destinations table. As in the real file, some destination IDs have no row."""
        rng = np.random.default_rng(1)
        destination_ids = np.flatnonzero(rng.random(self.destination_count) < 0.97)
        values = (
            self.type_embeddings[self.destination_types[destination_ids]]
            - 2.2
            + rng.normal(0, 0.01, (len(destination_ids), 149))
        ).round(6)
        return pa.table(
            {"srch_destination_id": destination_ids}
            | {f"d{index + 1}": values[:, index] for index in range(149)}
        )

    def generate_searches(
        self, row_count: int, seed: int, start: str, day_count: int
    ) -> Iterator[pa.Table]:
        rng = np.random.default_rng(seed)
        for chunk_row_count in list_chunk_sizes(row_count):
            yield self._generate_chunk(rng, chunk_row_count, np.datetime64(start, "s"), day_count)

    def _generate_chunk(
        self, rng: np.random.Generator, size: int, start: np.datetime64, day_count: int
    ) -> pa.Table:
        def sample_codes(value_count: int) -> np.ndarray:
            return sample_skewed(rng, value_count, size)

        def corrupt_dates(dates: np.ndarray) -> pa.Array:
            corruption_draws, valid_dates = rng.random(size), pa.array(dates).cast(pa.string())
            codes = np.select(
                [corruption_draws < 0.001, corruption_draws < 0.0012],
                [size, size + 1],
                np.arange(size),
            )
            return pa.concat_arrays([valid_dates, pa.array(["", "2161-10-00"])]).take(codes)

        offset_seconds = rng.integers(0, day_count * SECONDS_PER_DAY, size)
        search_time = start + offset_seconds.astype("timedelta64[s]")
        check_in = search_time.astype("datetime64[D]") + sample_codes(200).astype("timedelta64[D]")
        nights = 1 + sample_codes(14)
        city = sample_skewed(rng, self.city_count, size, 4)
        destination = sample_skewed(rng, self.destination_count, size, 5)
        hotel = (
            sample_skewed(rng, HOTEL_COUNT, size, 2) + (nights > 6) * HOTEL_COUNT // 2
        ) % HOTEL_COUNT
        distance = (
            (city * 7_919_113 + (destination * HOTEL_COUNT + hotel) * 104_729)
            % 120_000_000
            / 10_000
        )
        return pa.table(
            {
                "date_time": search_time,
                "site_name": 2 + sample_codes(45),
                "posa_continent": sample_codes(5),
                "user_location_country": city % 230,
                "user_location_region": city % 1000,
                "user_location_city": city,
                "orig_destination_distance": pa.array(distance, mask=rng.random(size) < 1 / 3),
                "user_id": rng.integers(0, 1_200_000, size),
                "is_mobile": sample_codes(2),
                "is_package": sample_codes(2),
                "channel": sample_codes(11),
                "srch_ci": corrupt_dates(check_in),
                "srch_co": corrupt_dates(check_in + nights.astype("timedelta64[D]")),
                "srch_adults_cnt": 1 + sample_codes(6),
                "srch_children_cnt": sample_codes(4),
                "srch_rm_cnt": 1 + sample_codes(3),
                "srch_destination_id": destination,
                "srch_destination_type_id": destination % 9,
                "is_booking": (rng.random(size) < 0.08).astype(np.int8),
                "cnt": 1 + sample_codes(6),
                "hotel_continent": destination % 7,
                "hotel_country": destination % 210,
                "hotel_market": destination % 2100,
                "hotel_cluster": self.hotel_clusters[destination, hotel],
            }
        )


def generate_files(directory: Path, row_count: int) -> None:
    simulator = SearchSimulator(row_count)
    write_csv(directory / "destinations.csv", [simulator.generate_destinations()])
    write_csv(directory / "train.csv", simulator.generate_searches(row_count, 2, "2013-01-07", 723))
    test = pa.concat_tables(simulator.generate_searches(row_count // 15, 3, "2015-01-01", 365))
    test = test.drop_columns(["is_booking", "cnt", "hotel_cluster"])
    write_csv(directory / "test.csv", [test.add_column(0, "id", pa.array(np.arange(len(test))))])


if __name__ == "__main__":
    run_generator(__doc__, generate_files, 200_000)
