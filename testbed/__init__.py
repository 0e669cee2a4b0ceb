"""Throwaway servers, workloads and comparisons, for the tests, the demo and the benchmark."""
