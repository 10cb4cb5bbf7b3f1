"""Grades the numbers of `scoring`, and renders them as text, JSON and HTML."""
