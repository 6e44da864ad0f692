"""Runs, their history, handlers and `ctx`: what machines, workflows and jobs share."""
