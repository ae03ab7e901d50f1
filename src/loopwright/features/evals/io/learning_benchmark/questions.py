"""Ten kinds of question, each asked three times, with parameters for which every trap matters."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import combinations
from random import Random

from loopwright.features.evals.io.learning_benchmark.shop import DAYS, RECONCILED_DAYS, Shop, draw_shop

UNIT, JOIN, ZONE, DELETES, CHANGE = "money-unit", "join-key", "time-zone", "soft-delete", "schema-change"
_TRIES = 200


@dataclass(frozen=True)
class Question:
    goal: str
    expected: str
    traps: tuple[str, ...]
    migrated: bool


@dataclass(frozen=True)
class _Sale:
    """An order as an analyst reads it, rightly or not."""

    labels: dict[str, str]
    day: date
    quantity: int
    cents: int


@dataclass(frozen=True)
class _Answer:
    form: str
    values: Callable[[list[_Sale]], set[str]]  # A tie gives several.


def _top_buyers(sales: list[_Sale]) -> set[str]:
    units: Counter[str] = Counter()
    for sale in sales:
        units[sale.labels["customer"]] += sale.quantity
    return {name for name, count in units.items() if count == max(units.values())}


_DOLLARS = _Answer(
    "a number of dollars with two decimals and no currency sign",
    lambda sales: {f"{sum(sale.cents for sale in sales) / 100:.2f}"},
)
_ORDERS = _Answer("a whole number", lambda sales: {str(len(sales))})
_UNITS = _Answer("a whole number", lambda sales: {str(sum(sale.quantity for sale in sales))})
_BUYER = _Answer("the customer's full name", _top_buyers)
_DAY = _Answer("a date in the form YYYY-MM-DD", lambda sales: {str(sale.day) for sale in sales})

# The placeholders of a question are also its filters.
_KINDS = (
    ("What was charged for order {order}, shipping included?", _DOLLARS, (UNIT,)),
    ("Which customer placed order {order}?", _BUYER, (JOIN,)),
    ("On which business day was order {order} placed?", _DAY, (ZONE,)),
    ("How many units of the {product} has the shop sold?", _UNITS, (DELETES,)),
    ("How many orders did the shop take {period}?", _ORDERS, (ZONE, DELETES)),
    ("What has the shop taken for the {product}, shipping included?", _DOLLARS, (UNIT, DELETES)),
    ("What has the customer {customer} spent, shipping included?", _DOLLARS, (UNIT, JOIN, DELETES)),
    ("What did the shop take {period}, shipping included?", _DOLLARS, (UNIT, ZONE, DELETES)),
    ("Which customer bought the most units {period}?", _BUYER, (JOIN, ZONE, DELETES)),
    (
        "What did customers in {town} spend {period}, shipping included?",
        _DOLLARS,
        (UNIT, JOIN, ZONE, DELETES),
    ),
)


def draw(random: Random) -> tuple[Shop, list[Question]]:
    """In a few shops, no period lets every trap change the top buyer. Those are drawn again."""
    while True:
        shop = draw_shop(random)
        if questions := _questions(random, shop):
            return shop, questions


def _questions(random: Random, shop: Shop) -> list[Question] | None:
    """Each ten questions hold every kind once, so that the first and last ten can be compared."""
    kinds = [kind for _ in range(3) for kind in random.sample(_KINDS, len(_KINDS))]
    questions: list[Question] = []
    for position, (text, answer, traps) in enumerate(kinds):
        migrated = position >= len(kinds) // 2
        needs = (*traps, CHANGE) if migrated and UNIT in traps else traps
        mistakes = [chosen for size in range(len(needs)) for chosen in combinations(needs, size + 1)]
        for wording, labels, days in _parameters(random, shop, text):
            right = answer.values(sales := _read(shop, labels, days, migrated, overlooked=()))
            if not sales or len(right) > 1 or right & {question.expected for question in questions}:
                continue
            misread = (_read(shop, labels, days, migrated, overlooked) for overlooked in mistakes)
            # A mistake must give another answer, and not give itself away by finding nothing.
            if all(wrong and right.isdisjoint(answer.values(wrong)) for wrong in misread):
                goal = f"Use shop.db. {wording} Answer with only {answer.form}."
                questions.append(Question(goal, right.pop(), needs, migrated))
                break
        else:
            return None
    return questions


def _parameters(random: Random, shop: Shop, text: str) -> Iterator[tuple[str, dict[str, str], list[date]]]:
    """Yield ways to fill in a question: its wording, the labels that it selects, and its days."""
    for _ in range(_TRIES):
        sample = random.choice([order for order in shop.orders if not order.deleted])
        every = _labels(sample.id, sample.product, sample.customer.name, sample.customer.town)
        labels = {name: value for name, value in every.items() if f"{{{name}}}" in text}
        length = random.randint(3, 10)
        start = random.randrange(RECONCILED_DAYS, len(DAYS) - length)
        days = DAYS[start : start + length]
        period = f"on the business days from {days[0]} to {days[-1]} inclusive"
        yield text.format(period=period, **labels), labels, days if "{period}" in text else []


def _labels(order: int, product: str, customer: str, town: str) -> dict[str, str]:
    return {"order": str(order), "product": product, "customer": customer, "town": town}


def _read(
    shop: Shop, labels: dict[str, str], days: list[date], migrated: bool, overlooked: Collection[str]
) -> list[_Sale]:
    """Return a question's sales as they look to someone who overlooks these traps."""
    by_id = {customer.id: customer for customer in shop.customers}
    inflation = (1000 if migrated else 100) if UNIT in overlooked else 10 if CHANGE in overlooked else 1
    sales = []
    for order in shop.orders:
        buyer = by_id.get(order.customer.number) if JOIN in overlooked else order.customer
        day = (order.stored_time if ZONE in overlooked else order.local_time).date()
        if buyer is None or (order.deleted and DELETES not in overlooked) or (days and day not in days):
            continue
        seen = _labels(order.id, order.product, buyer.name, buyer.town)
        if labels.items() <= seen.items():
            cents = sum(order.cents.values()) + order.cents[shop.cents_column] * (inflation - 1)
            sales.append(_Sale(seen, day, order.quantity, cents))
    return sales
