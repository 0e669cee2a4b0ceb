"""Publishing the inserts of an outbox table as Kafka messages, as Debezium's EventRouter does. Start at `router.py`.

It touches nothing: the Kafka sink sends what it returns.
"""
