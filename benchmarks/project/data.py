"""Writes `orders.csv`, a table of ten columns, with as many rows as it is told."""

import sys
from datetime import date, timedelta
from pathlib import Path

CITIES = ("Zürich", "Paris", "Oslo", "Lisboa", "Kraków")

with Path("orders.csv").open("w", encoding="utf-8") as file:
    file.write("id,name,email,city,amount,quantity,day,is_member,product,note\n")
    for n in range(int(sys.argv[1])):
        file.write(
            f"{n},Customer {n},customer{n}@example.com,{CITIES[n % 5]},{n % 997}.{n % 100:02},"
            f"{n % 9 + 1},{date(2025, 1, 1) + timedelta(n % 365)},{('yes', 'no')[n % 2]},"
            f"P-{n % 5000:05},leave it at the door\n"
        )
