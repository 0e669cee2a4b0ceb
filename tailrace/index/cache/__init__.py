"""What is kept under `cache_dir`: the keys and rows of data files, in forms that are quick to look up.

All of it is derived from files that never change, and any of it may be lost or damaged at any time.
"""
