"""What really happened in the shop, and the misleading way in which its database records that."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import product
from pathlib import Path
from random import Random

DAYS = [date(2025, 1, 1) + timedelta(days=n) for n in range(120)]
RECONCILED_DAYS = 14  # daily_close covers these days, and no question's period does.

# None of these changes its clocks in summer.
_ZONES = {"Pacific/Honolulu": -10, "America/Phoenix": -7, "Australia/Brisbane": 10, "Pacific/Majuro": 12}
_FIRST_NAMES = ("Ada", "Bruno", "Chen", "Dalia", "Emeka", "Freya", "Goran", "Hana", "Ivo", "Jun")
_LAST_NAMES = ("Abara", "Brandt", "Costa", "Dunn", "Eze", "Fujita", "Gill", "Horvat", "Iyer", "Joyce")
_TOWNS = ("Ashford", "Birchwood", "Clearwater", "Dunmore", "Eastvale", "Fernhill")
_MATERIALS = ("Bamboo", "Copper", "Glass", "Oak", "Steel")
_WARES = ("Bowl", "Jar", "Lamp", "Tray", "Vase")

_SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE migrations (id INTEGER PRIMARY KEY, note TEXT);
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, town TEXT, postcode TEXT, {key} INTEGER);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price_dollars NUMERIC);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER, product_id INTEGER, quantity INTEGER, goods NUMERIC,
    shipping NUMERIC, postcode TEXT, state INTEGER, placed_at TEXT DEFAULT CURRENT_TIMESTAMP
);
CREATE TABLE daily_close (business_day TEXT PRIMARY KEY, orders INTEGER, takings_dollars NUMERIC);
"""


@dataclass(frozen=True)
class Customer:
    id: int
    name: str
    town: str
    postcode: str
    number: int  # orders.customer_id holds this. It is nearly always another customer's id.


@dataclass(frozen=True)
class ShopOrder:
    id: int
    customer: Customer
    product: str
    quantity: int
    cents: dict[str, int]  # The keys are the columns `goods` and `shipping`.
    local_time: datetime
    stored_time: datetime
    deleted: bool


@dataclass(frozen=True)
class Shop:
    zone: str
    key_column: str
    cents_column: str  # The other charge is in dollars.
    live_state: int
    deleted_state: int
    prices: dict[str, int]
    customers: list[Customer]
    orders: list[ShopOrder]


def draw_shop(random: Random) -> Shop:
    zone = random.choice(list(_ZONES))
    products = random.sample(list(product(_MATERIALS, _WARES)), 20)
    prices = {" ".join(words): random.randrange(400, 6000) for words in products}
    names = random.sample(list(product(_FIRST_NAMES, _LAST_NAMES)), 40)
    postcodes = random.sample(range(10_000, 100_000), 40)
    # Three numbers are nobody's id, so the obvious join loses a few orders: a clue.
    ids = random.sample(range(1, 44), 43)
    customers = [
        Customer(ids[n], " ".join(name), _TOWNS[n % len(_TOWNS)], str(postcodes[n]), ids[n + 3])
        for n, name in enumerate(names)
    ]
    times = sorted(
        datetime.combine(random.choice(DAYS), time(7)) + timedelta(seconds=random.randrange(15 * 3600))
        for _ in range(1500)
    )
    orders = []
    for number, local in enumerate(times, start=1001):
        buyer, item, quantity = random.choice(customers), random.choice(list(prices)), random.randint(1, 6)
        cents = {"goods": prices[item] * quantity, "shipping": random.randrange(300, 1500)}
        utc = local - timedelta(hours=_ZONES[zone])
        orders.append(ShopOrder(number, buyer, item, quantity, cents, local, utc, random.random() < 0.12))
    key_column = random.choice(("account_no", "card_no", "ledger_no"))
    cents_column = random.choice(("goods", "shipping"))
    live, deleted = random.sample(range(1, 5), 2)
    return Shop(zone, key_column, cents_column, live, deleted, prices, customers, orders)


def write_database(path: Path, shop: Shop) -> None:
    product_ids = {name: number for number, name in enumerate(shop.prices, start=1)}
    tables: dict[str, list[tuple[object, ...]]] = {
        "settings": [("time_zone", shop.zone), ("utc_offset", f"{_ZONES[shop.zone]:+03}:00")],
        "migrations": [
            (1, "Import orders from the old till, with its customer numbers"),
            (2, f"Keep the rows of deleted orders, in state {shop.deleted_state}"),
            (3, "Stop filling daily_close; the accountant has signed off its rows"),
        ],
        "customers": [(c.id, c.name, c.town, c.postcode, c.number) for c in shop.customers],
        "products": [(product_ids[name], name, cents / 100) for name, cents in shop.prices.items()],
        "orders": [
            (
                *(order.id, order.customer.number, product_ids[order.product], order.quantity),
                *(n if column == shop.cents_column else n / 100 for column, n in order.cents.items()),
                order.customer.postcode,
                shop.deleted_state if order.deleted else shop.live_state,
                str(order.stored_time),
            )
            for order in shop.orders
        ],
        "daily_close": [_close(day, shop) for day in DAYS[:RECONCILED_DAYS]],
    }
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_SCHEMA.format(key=shop.key_column))
        for table, rows in tables.items():
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def migrate(path: Path, shop: Shop) -> None:
    """Turn cents into tenths of a cent. Dollars would make the later questions easier."""
    old, new = shop.cents_column, f"{shop.cents_column}_amount"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"ALTER TABLE orders RENAME COLUMN {old} TO {new}")
        database.execute(f"UPDATE orders SET {new} = {new} * 10")
        note = f"Replace orders.{old} with {new}, which has one more digit of precision"
        database.execute("INSERT INTO migrations (note) VALUES (?)", (note,))


def _close(day: date, shop: Shop) -> tuple[str, int, float]:
    orders = [order for order in shop.orders if order.local_time.date() == day and not order.deleted]
    return str(day), len(orders), sum(sum(order.cents.values()) for order in orders) / 100
