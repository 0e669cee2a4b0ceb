"""The Kafka transport: the capture role writes each source's stream to a topic, and the process role applies it."""
