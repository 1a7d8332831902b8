"""A yardstick for choosing between designs, which reads no test class."""
