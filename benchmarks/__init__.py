"""Side-by-side measurements. `python -m benchmarks` rewrites docs/reference/performance.md."""
