"""Counting, padding, summarising and comparing labels."""
