"""Lengths of time as people write them."""

import re

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def duration_seconds(text: str) -> float | None:
    """The seconds in "90s", "1h 30m", "04:00:00" or "2-00:00:00"; None for any other text.

    "04:00" is minutes to SLURM and hours to LSF, so it is not read.
    """
    text = text.strip().lower()
    part = r"([0-9]{1,7}(?:\.[0-9]+)?) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s) *"
    if clock := re.fullmatch(r"(?:([0-9]{1,3})-)?([0-9]{1,4}):([0-5][0-9]):([0-5][0-9])", text):
        parts = zip(clock.groups("0"), "dhms", strict=True)
        return sum(int(number) * SECONDS[unit] for number, unit in parts)
    if re.fullmatch(f"(?:{part})+", text):
        return sum(float(number) * SECONDS[unit[0]] for number, unit in re.findall(part, text))
    return None
