"""Benchmarks: `python -m pytest bench` on the CPU, and `python -m bench.gpu` on a GPU."""
