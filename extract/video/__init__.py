"""Finding, decoding, resampling and windowing videos."""
