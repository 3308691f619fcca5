"""Pairs of tasks with checkable outcomes, and the statistics of running them.

Each form wants its value in a format that only a refusal reveals. The second task of a pair has another value for the
same form, so experience of the first can help with it but never holds its answer.
"""

import random
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_RESAMPLES = 10_000
_MONTHS = ("January", "February", "March", "April", "May", "June", "July", "August", "September")
_WORDS = ("maple", "harbor", "violet", "copper", "meadow", "falcon", "winter", "garden", "silver")


@dataclass(frozen=True, slots=True)
class Form:
    name: str
    rule: str
    shape: str
    example: Callable[[int, int], tuple[str, str]]
    """From two digits: how a person puts a value, and how the form wants it."""

    def takes(self, value: str) -> bool:
        return bool(re.fullmatch(self.shape, value))


@dataclass(frozen=True, slots=True)
class Task:
    form: Form
    request: str
    expected: str


@dataclass(frozen=True, slots=True)
class Estimate:
    mean: float
    low: float
    high: float


FORMS = (
    Form("shipping", "write dates as DD.MM.YYYY", r"\d\d\.\d\d\.\d{4}",
         lambda a, b: (f"the date 1{a} {_MONTHS[b - 1]} 2027", f"1{a}.0{b}.2027")),
    Form("billing", "write the amount, then USD, as in 15 USD", r"\d+ USD",
         lambda a, b: (f"the price ${a}{b}", f"{a}{b} USD")),
    Form("voucher", "write it in capital letters", r"[A-Z]+",
         lambda a, b: (f"the word {_WORDS[a - 1]}", _WORDS[a - 1].upper())),
    Form("support", "put T- before the number", r"T-\d+",
         lambda a, b: (f"the ticket {a}{b}4", f"T-{a}{b}4")),
    Form("contact", "write digits only, with no dashes", r"\d+",
         lambda a, b: (f"the extension {a}{b}-{b}{a}", f"{a}{b}{b}{a}")),
    Form("parcel", "write grams, as in 2000g", r"\d+000g",
         lambda a, b: (f"the weight {a} kg", f"{a}000g")),
    Form("booking", "use 24-hour time, as in 18:05", r"(1[3-9]|2\d):\d\d",
         lambda a, b: (f"the time {a}:{b % 6}5 pm", f"{a + 12}:{b % 6}5")),
    Form("discount", "write a fraction, as in 0.15", r"0\.\d+",
         lambda a, b: (f"the rate {a}{b}%", f"0.{a}{b}")),
    Form("labels", "start it with #", r"#\w+",
         lambda a, b: (f"the tag {_WORDS[a - 1]}", f"#{_WORDS[a - 1]}")),
    Form("release", "put v before the number", r"v[\d.]+",
         lambda a, b: (f"the version {a}.{b}", f"v{a}.{b}")),
)  # fmt: skip


def pairs(count: int) -> list[tuple[Task, Task]]:
    """The same in every run."""
    chance, found = random.Random(0), []
    for number in range(count):
        form, (a, b, c, d) = FORMS[number % len(FORMS)], chance.sample(range(1, 10), 4)
        found.append((_task(form, a, b), _task(form, c, d)))
    return found


def estimate(values: Sequence[float]) -> Estimate:
    """The mean, with a seeded 95% bootstrap interval."""
    chance = random.Random(0)
    means = sorted(statistics.fmean(chance.choices(values, k=len(values))) for _ in range(_RESAMPLES))
    return Estimate(statistics.fmean(values), means[_RESAMPLES // 40], means[-_RESAMPLES // 40 - 1])


def _task(form: Form, a: int, b: int) -> Task:
    wording, expected = form.example(a, b)
    return Task(form, f"Enter {wording} in the {form.name} form.", expected)
