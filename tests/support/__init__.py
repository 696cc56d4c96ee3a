"""Real processes, mock providers and made-up audio, shared by the tests and the benchmarks."""
