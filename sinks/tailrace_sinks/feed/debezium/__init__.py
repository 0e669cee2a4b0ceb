"""Events as Debezium writes them through Kafka Connect's `JsonConverter`. Start at `envelope`.

Each column is converted to the Arrow type whose JSON is what Debezium would write, so no row becomes a Python object.
"""
