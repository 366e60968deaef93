"""Generate a large table of shop orders whose labels depend on feature interactions.

    make_orders.py ROWS OUT.csv[.gz] [--seed N]

`returned` is 0 or 1, and `days_to_door` is a number; when one is the label, ignore the other.
The distribution is fixed and --seed samples the rows, so two seeds give a train and a test file.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from generator_utils import decode_categories, list_chunk_sizes, sample_skewed, write_csv

CUSTOMER_COUNT = 300_000
PRODUCT_COUNT = 20_000
BRAND_COUNT = 400
CATEGORY_COUNT = 30
REGION_COUNT = 60
DEPOT_COUNT = 12
CHANNELS, PAYMENTS, CARRIERS = "web,app,phone,shop", "card,wallet,invoice,cash", "van,post,air,rail"
SECONDS_PER_DAY = 86_400


def format_codes(prefix: str, indices: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(indices).cast(pa.string()), "")


class OrderSimulator:
    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.region = sample_skewed(rng, REGION_COUNT, CUSTOMER_COUNT)
        self.age = 18 + sample_skewed(rng, 65, CUSTOMER_COUNT, 1.5)
        self.customer_effect = rng.normal(0, 0.4, CUSTOMER_COUNT)
        self.brand = sample_skewed(rng, BRAND_COUNT, PRODUCT_COUNT)
        self.category = sample_skewed(rng, CATEGORY_COUNT, PRODUCT_COUNT, 2)
        self.category_price = rng.lognormal(3.5, 0.8, CATEGORY_COUNT)
        self.price = self.category_price[self.category] * rng.lognormal(0, 0.5, PRODUCT_COUNT)
        self.weight_kg = rng.lognormal(0, 1.2, PRODUCT_COUNT)
        self.product_effect = (
            rng.normal(0, 0.3, PRODUCT_COUNT) + rng.normal(0, 0.3, BRAND_COUNT)[self.brand]
        )
        self.target_age = rng.uniform(20, 70, CATEGORY_COUNT)
        self.channel_effect = rng.normal(0, 0.5, (CATEGORY_COUNT, 4))
        self.distance_km = rng.uniform(20, 2000, (DEPOT_COUNT, REGION_COUNT))
        self.backlog = rng.exponential(0.6, (DEPOT_COUNT, 4))

    def generate_orders(self, rng: np.random.Generator, size: int) -> pa.Table:
        customer = sample_skewed(rng, CUSTOMER_COUNT, size, 2)
        product = sample_skewed(rng, PRODUCT_COUNT, size)
        channel, payment, carrier = (sample_skewed(rng, 4, size, 1.5) for _ in range(3))
        category, age, region = self.category[product], self.age[customer], self.region[customer]
        depot = rng.integers(0, DEPOT_COUNT, size)
        seconds = rng.integers(0, 730 * SECONDS_PER_DAY, size)
        hour = seconds % SECONDS_PER_DAY // 3600
        is_weekend = seconds // SECONDS_PER_DAY % 7 >= 5  # day 0 is a Monday
        discount = 5 * sample_skewed(rng, 13, size)
        price = self.price[product] * (1 - discount / 100) * rng.lognormal(0, 0.1, size)
        quantity, earlier_order_count = 1 + rng.poisson(0.6, size), rng.geometric(0.15, size) - 1
        weight_kg, distance = self.weight_kg[product] * quantity, self.distance_km[depot, region]
        stars = (4 - self.product_effect[product] + rng.normal(0, 0.5, size)).clip(1, 5)
        sla_days, is_gift = rng.integers(2, 9, size), rng.random(size) < 0.1

        travel_days = distance / np.array([450, 350, 1500, 600])[carrier]
        travel_days *= np.where((weight_kg > 5) & (carrier == 1), 1.8, 1)
        delay_days = self.backlog[depot, carrier] + np.where(is_weekend, 1.5, 0.8 * (hour >= 16))
        relative_price = np.tanh(np.log(price / self.category_price[category]))
        score = (
            self.customer_effect[customer] + self.product_effect[product]
            + self.channel_effect[category, channel]
            + 1.2 * relative_price * np.where(earlier_order_count < 3, 1, -0.5)
            + np.minimum(np.abs(age - self.target_age[category]) / 15, 2) * ~is_gift
            + 1.5 * (travel_days + delay_days > sla_days) * np.where(is_gift, 1.5, discount < 20)
            + 1.2 * ((quantity > 1) & (payment == 2) & (category % 3 == 0))
            + 0.9 * ((hour < 5) & (channel == 1))
            - 2.5
        )  # fmt: skip
        return pa.table(
            {
                "placed": np.datetime64("2024-01-01", "s") + seconds.astype("timedelta64[s]"),
                "customer": format_codes("u", customer),
                "age": pa.array(age, mask=customer % 7 == 0),
                "region": format_codes("r", region),
                "earlier_orders": earlier_order_count,
                "product": format_codes("p", product),
                "brand": format_codes("b", self.brand[product]),
                "category": format_codes("c", category),
                "stars": pa.array(stars.round(1), mask=rng.random(size) < 0.2),
                "price": price.round(2),
                "discount": discount,
                "quantity": quantity,
                "kilos": weight_kg.round(2),
                "gift": is_gift,
                "channel": decode_categories(CHANNELS, channel),
                "payment": decode_categories(PAYMENTS, payment),
                "depot": format_codes("d", depot),
                "carrier": decode_categories(CARRIERS, carrier),
                "kilometres": (distance * rng.lognormal(0, 0.05, size)).round(),
                "promised_days": sla_days,
                "days_to_door": (
                    0.5 + (travel_days + delay_days) * rng.gamma(30, 1 / 30, size)
                ).round(2),
                "returned": (rng.logistic(size=size) < score).astype(np.int8),
            }
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=int)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    simulator, rng = OrderSimulator(), np.random.default_rng([1, arguments.seed])
    write_csv(
        arguments.out,
        (
            simulator.generate_orders(rng, row_count)
            for row_count in list_chunk_sizes(arguments.rows)
        ),
    )


if __name__ == "__main__":
    main()
