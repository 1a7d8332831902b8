"""What is compared with what. Each section starts processes and yields rows; none imports torch."""
