"""Logs and crash reports from a phone, and what they say about the app."""
