"""HTTP out: connections, replicas, retries and queues."""
