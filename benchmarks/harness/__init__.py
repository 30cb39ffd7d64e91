"""What the end-to-end benchmarks share: servers, a client, workloads and clocks."""
