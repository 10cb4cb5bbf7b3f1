"""Fitted transforms between the data and the networks."""
