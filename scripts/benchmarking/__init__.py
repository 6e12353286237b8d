"""Videos, weights and measurements for the benchmarks and for check_gpu.py."""
