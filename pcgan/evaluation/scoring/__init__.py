"""Computes scores and their floors. Knows nothing of grades or rendering."""
