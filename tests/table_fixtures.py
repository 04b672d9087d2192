"""Small generated tables of accounts and payments, as lists of dicts."""

import csv

import numpy as np

ON_NODES = "dataset=table", "dataset.nodes=accounts.csv", "dataset.edges=payments.csv", "dataset.label=risky"
ON_EDGES = *ON_NODES[:3], "dataset.edge_label=disputed", "dataset.exclude=risky"


def make_payment_tables(accounts=120, payments=600, seed=0):
    random = np.random.default_rng(seed)
    nodes = [
        {
            "id": f"{number:03}",
            "age": int(random.integers(18, 80)),
            "plan": str(random.choice(["basic", "gold", "NA"])),
            "time": int(random.integers(1000)),
            "risky": str(random.choice(["yes", "no"], p=[0.3, 0.7])),
        }
        for number in range(accounts)
    ]
    edges = [
        {
            "source": nodes[random.integers(accounts)]["id"],
            "target": nodes[random.integers(accounts)]["id"],
            "amount": round(float(random.lognormal(5, 2) * random.choice([1, -1], p=[0.8, 0.2])), 2),
            "kind": str(random.choice(["card", "wire", "cash"])),
            "time": int(random.integers(1000)),
            "disputed": int(random.random() < 0.2),
        }
        for _ in range(payments)
    ]
    return nodes, edges


def write_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def write_payment_tables(directory, nodes, edges):
    return {
        "nodes": write_csv(directory / "accounts.csv", nodes),
        "edges": write_csv(directory / "payments.csv", edges),
    }


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def get_column(rows, name):
    return np.array([float(row[name]) for row in rows])
