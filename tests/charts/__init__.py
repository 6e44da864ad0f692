"""Statecharts."""
