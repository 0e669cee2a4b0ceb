"""What may happen to the folder that `cache_dir` names."""
