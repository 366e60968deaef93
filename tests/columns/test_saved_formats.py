"""Test that a model file stores input formats and no personal data."""

import datetime
import io
from pathlib import Path

import numpy as np
import pytest
from helpers import create_text_batch, fit_linear, predict_all, write_file

from streamlearn import DataError, UsageError
from streamlearn.columns.date import dates
from streamlearn.columns.privacy import matches_personal_data


def join_lines(header, rows):
    return "".join(f"{csv_line}\n" for csv_line in [header, *rows])


def fit_model(header, rows, **options):
    source = io.StringIO(join_lines(header, rows))
    return fit_linear(source, label="y", passes=1, optimizer="ftrl", **options)


def predict_rows(model, header, rows, **options):
    return predict_all(model, write_file("s.csv", join_lines(header, rows)), **options)


def test_the_training_files_decimal_mark_is_the_default():
    amounts = np.random.default_rng(0).integers(100, 9999, 2000)
    rows = [
        f"{a:,};".replace(",", ".") + f"{'2,5' if a % 3 else 0};{int(a > 3000)}" for a in amounts
    ]
    model = fit_model("amount;fee;y", rows)
    single_row_prediction = predict_rows(model, "amount;fee", ["8.250;0"])[0]
    assert (
        single_row_prediction == predict_rows(model, "amount;fee", ["8.250;0", "500;2,5"])[0] > 0.9
    )
    assert single_row_prediction == model.predict_one({"amount": "8.250", "fee": "0"})
    assert predict_rows(model, "amount;fee", ["8.250;0", "500;2.5"])[0] < 0.1


@pytest.mark.parametrize(
    ("ambiguous_text", "unambiguous_text"), [("1,234", "1.5"), ("1.234", "1,5")]
)
@pytest.mark.parametrize("thread_count", [1, 4])
def test_late_conflicting_decimal_mark_raises_at_its_first_line(
    ambiguous_text, unambiguous_text, thread_count
):
    model = fit_model("a;b;y", [f"{i};1;{i % 2}" for i in range(100)])
    rows = [f"{ambiguous_text};1"] * 300_000 + [f"7;{unambiguous_text}"] * 100_000
    with pytest.raises(
        DataError, match=f'line 300002: "{unambiguous_text}".*"{ambiguous_text}" in line 2 '
    ):
        predict_rows(model, "a;b", rows, threads=thread_count)
    assert len(predict_rows(model, "a;b", ["7;1"] * 400_000 + [f"7;{unambiguous_text}"])) == 400_001


@pytest.mark.parametrize("thread_count", [1, 4])
def test_late_conflicting_date_order_raises_at_its_first_line(thread_count):
    model = fit_model("d,x,y", [f"{1 + i % 28}/02/2024,a,{i % 2}" for i in range(100)])
    rows = ["03/03/2024,a"] * 500_000 + ["02/13/2024,a"] * 300_000
    with pytest.raises(DataError, match=r"line 500002: .* has the month first"):
        predict_rows(model, "d,x", rows, threads=thread_count)


@pytest.mark.parametrize("create_text", [lambda i: "unknown", lambda i: f"ask {i % 50}"])
def test_scoring_accepts_unparsed_values_seen_in_training(create_text):
    rows = [f"{create_text(i) if i < 1000 else i % 400},{'x' * 999},{i % 2}" for i in range(9000)]
    model = fit_model("age,pad,y", rows, numeric="age")
    assert len(predict_rows(model, "age,pad,y", rows)) == 9000
    assert len(predict_rows(model, "age,pad,y", rows[:500])) == 500
    with pytest.raises(DataError, match="held numbers"):
        predict_rows(model, "age,pad", [f"about {i},x" for i in range(3000)])


def test_a_model_scores_each_of_its_training_files(small_buffers):
    first_path = write_file(
        "a.csv", join_lines("c,y", [f"k{i % 5},{i % 2}" for i in range(20_000)])
    )
    second_path = write_file("b.csv", join_lines("c,y", [f"{i % 5},{i % 2}" for i in range(100)]))
    assert len(predict_all(fit_linear([first_path, second_path], label="y"), second_path)) == 100


@pytest.mark.parametrize(
    "date_format",
    ["%y/%m/%d %H:%M:%S.%f", "%Y%m%d%H%M%S%f", "%d %b %y %T,%f %z", "%y/%m/%d %H.%M.%S.%f"],
)
def test_date_formats_with_fractional_seconds(date_format):
    seconds = np.random.default_rng(0).integers(10**9, 2 * 10**9, 50).tolist()
    texts = [
        datetime.datetime.fromtimestamp(s + 0.25, datetime.UTC).strftime(date_format)
        for s in seconds
    ]
    parsed_values = dates.read_dates(create_text_batch({"d": texts}), "d", date_format=date_format)
    assert parsed_values.values[:, 0].tolist() == seconds


@pytest.mark.parametrize(
    "date_format", ["%G-W%V-%u", "%F %T %Z", "%Y %W", "%F %H:%M %p", "%F %T.%L"]
)
def test_unsupported_date_directives_raise(date_format):
    with pytest.raises(UsageError, match="cannot read %"):
        fit_model("d,y", ["2024-01-01,0", "2024-01-02,1"], date=f"d:{date_format}")


@pytest.mark.parametrize("engine", ["numba", "numpy"])
def test_float32_cast_to_float64_gives_the_same_prediction(engine):
    values = [0.1, 0.2, 0.3, 0.7]
    model = fit_model("x,y", [f"{values[i % 4]},{i % 2}" for i in range(400)], engine=engine)
    for x in values:
        assert model.predict_one({"x": x}) == model.predict_one({"x": float(np.float32(x))})


@pytest.mark.parametrize("person_count", [1, 5, 40, 400])
@pytest.mark.parametrize("step", [1, 7919])
def test_personal_values_are_not_saved(person_count, step):
    def create_person(person_index):
        phone, card = 4790001237 + person_index * step, 4111111111111111 + person_index * step
        return [
            f"user{person_index}@example.com",
            f"{phone}",
            f"{card}",
            f"{person_index + 1} Elm Street",
            f"555-01{person_index:02}",
        ]

    rows = [
        ",".join(
            [
                *create_person(i % person_count),
                "Rome" if i % 7 else "Oslo",
                str(int(i % person_count % 2 or i % 7 == 0)),
            ]
        )
        for i in range(2000)
    ]
    fit_model("email,phone,card,home,fax,city,y", rows, cross="email,phone", tokens="email").save(
        "m"
    )
    model_bytes = Path("m").read_bytes()
    assert b"Oslo" in model_bytes
    rounded_values = {str(4790001200 + 100 * i) for i in range(9)}  # among consecutive numbers
    assert {
        value
        for person_index in range(person_count)
        for value in create_person(person_index)
        if value.encode() in model_bytes
    } <= rounded_values


def test_value_in_under_one_percent_of_rows_is_not_saved():
    rows = [f"{'Rare' if i < 45 else 'Common'},{int(i < 45 or i % 2)}" for i in range(5000)]
    fit_model("c,y", rows).save("m")
    assert b"Common" in Path("m").read_bytes() and b"Rare" not in Path("m").read_bytes()


def test_matches_personal_data():
    personal_values = [
        "a@b.no",
        "10.0.0.12",
        "fe80::1:2:3",
        "(555) 123-4567",
        "https://a.b/c",
        "Hauptstr. 5",
    ]
    non_personal_values = [
        "Resort Hotel",
        "1fbe01fe",
        "2024",
        "18-24",
        "3.14159",
        "12:30",
        "<=50K",
        "St Louis",
    ]
    assert all(map(matches_personal_data, personal_values))
    assert not any(map(matches_personal_data, non_personal_values))
