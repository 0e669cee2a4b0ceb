"""Throwaway servers on loopback, and the programs that they run."""
