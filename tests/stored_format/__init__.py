"""Data that earlier code wrote, and that this code must run to the end."""
