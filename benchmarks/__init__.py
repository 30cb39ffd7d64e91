"""Side-by-side measurements. `python -m benchmarks` rewrites docs/performance.md."""
