"""Writes the made-up shop's three tables beside this file."""

import csv
import random
from datetime import date, timedelta
from pathlib import Path

USERS, ITEMS, OPENED = 400, 40, date(2024, 1, 1)
KINDS = ("book", "game", "phone", "voucher")


def write(name: str, header: str, rows: list[tuple[object, ...]]) -> None:
    with Path(__file__).with_name(name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(), *rows])


def main() -> None:
    """Those who cheat look like any other user, but return more and more often pay by gift card."""
    draw = random.Random(0)
    items = [(sku, draw.choice(KINDS), draw.randint(5, 200)) for sku in range(1, ITEMS + 1)]
    users: list[tuple[object, ...]] = []
    orders: list[tuple[object, ...]] = []
    for user in range(1, USERS + 1):
        cheats, joined = draw.random() < 0.3, OPENED + timedelta(draw.randrange(300))
        label = ("yes" if cheats else "no") if draw.random() < 0.9 else ""
        users.append((user, joined, draw.randint(18, 80), label))
        for _ in range(draw.randint(3, 7)):
            sku, _, price = draw.choice(items)
            returned = draw.random() < (0.5 if cheats else 0.08)
            payment = "gift card" if draw.random() < (0.6 if cheats else 0.1) else "card"
            action, amount = ("returns", -price) if returned else ("buys", price)
            day = joined + timedelta(draw.randrange(14))
            orders.append((user, sku, action, amount, payment, day))
    write("users.csv", "id joined age fraud", users)
    write("items.csv", "sku kind price", [*items])
    write("orders.csv", "user_id sku action amount payment day", orders)


if __name__ == "__main__":
    main()
