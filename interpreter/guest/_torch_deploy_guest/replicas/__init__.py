"""What `replicate` does after a factory has run."""
