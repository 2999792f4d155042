"""How many degrees of freedom does a table's task need? d90 from a raw CSV file with text columns and gaps.

python examples/table_dimension.py
"""

import csv
import random
from pathlib import Path

import lossland

out = Path("out/examples")
out.mkdir(parents=True, exist_ok=True)

# A made-up table of loans stands in for yours. It has names, two columns of text, and empty cells.
rng = random.Random(0)
jobs, homes = (
    {"employed": 1, "retired": 0.3, "student": -1, "self-employed": -0.2},
    {"own": 0.7, "rent": -0.7},
)
with open(out / "loans.csv", "w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["customer", "age", "income", "debt", "job", "home", "repaid"])
    for number in range(20_000):
        age, income, debt = rng.randint(18, 80), round(rng.lognormvariate(10.5, 0.4)), rng.randint(0, 40_000)
        job, home = rng.choice(list(jobs)), rng.choice(list(homes))
        score = 2.5 - 3 * debt / income - ((age - 48) / 18) ** 2 + jobs[job] * (1 + homes[home]) + homes[home]
        cells = ["" if rng.random() < 0.04 else cell for cell in (age, income, debt, job, home)]
        table.writerow([f"C{number}", *cells, "yes" if score + rng.gauss(0, 0.3) > 0 else "no"])

# Three numbers, four jobs and two kinds of home make nine inputs.
land = lossland.load(
    "mlp:9-64-64-2", out / "loans.csv", target="repaid", skip_column="customer", missing="mean"
)
result = land.dimension(score="gain")
print(result)
print("Wrote", result.save(out / "table_dimension.pdf", size=(3.3, 2.8), font_size=8))
