"""What the tests of merged tables ask of a warehouse."""

TABLE = "CREATE TABLE @t (id INT PRIMARY KEY, v INT)"


def latest(product, table="t"):
    return max(product.sql(f"DESCRIBE HISTORY shop.{table}")["version"].to_pylist())


def blocked(product):
    return {row["table"]: row["reason"] for row in product.status() if row["state"] == "blocked"}


def reads(product, table="t"):
    """Return the descriptions of the commits that read shards, or the whole table, again."""
    descriptions = product.sql(f"DESCRIBE HISTORY shop.{table}")["description"].to_pylist()
    return [text for text in descriptions if (text or "").startswith(("Read of", "Re-read"))]
