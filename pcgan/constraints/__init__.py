"""Constraints c(x) = 0 that every sample must satisfy."""
