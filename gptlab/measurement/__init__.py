"""Measuring and verifying packages, and keeping the runs in studies."""
