"""Each module here is one part of the benchmark, with a function `measure(results)`."""
