"""Real parts for tests and benchmarks: a service's processes, Redis servers, receivers and proxies, all on loopback."""
