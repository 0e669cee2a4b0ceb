"""What Prometheus and Kubernetes see of a daemon."""
