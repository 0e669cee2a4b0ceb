"""The Delta Lake format: log, data files, deletion vectors and the change feed."""
