"""The real consumers of Debezium's events: Flink's format, and Kafka Connect's converter and transform."""
