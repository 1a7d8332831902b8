"""The default method, and the parts that only it uses."""
