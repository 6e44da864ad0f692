"""Workflows: machines with generated states."""
