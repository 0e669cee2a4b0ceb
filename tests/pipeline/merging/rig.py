"""What the tests of merged tables ask of a warehouse."""

TABLE = "CREATE TABLE @t (id INT PRIMARY KEY, v INT)"


def latest(product, table="t"):
    return max(product.sql(f"DESCRIBE HISTORY shop.{table}")["version"].to_pylist())


def blocked(product):
    return {row["table"]: row["reason"] for row in product.status() if row["state"] == "blocked"}
