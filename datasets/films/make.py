"""Writes the made-up table of who watched which film beside this file."""

import csv
import random
from pathlib import Path

USERS, FILMS, GENRES = 300, 160, 8


def main() -> None:
    """Each user mostly watches two genres, which no column shows, and some films are popular."""
    draw = random.Random(0)
    appeal = [draw.uniform(1, 4) for _ in range(FILMS)]
    with Path(__file__).with_name("watched.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["user", "film"])
        for user in range(1, USERS + 1):
            liked = draw.sample(range(GENRES), 2)
            odds = [each * (40 if at % GENRES in liked else 1) for at, each in enumerate(appeal)]
            watched = set(draw.choices(range(FILMS), odds, k=draw.randint(8, 24)))
            table.writerows((f"u{user}", f"f{film + 1}") for film in sorted(watched))


if __name__ == "__main__":
    main()
