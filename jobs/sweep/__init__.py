"""Train and score the rows of a sweep file, and print one table."""
