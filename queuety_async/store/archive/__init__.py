"""Runs that rest in object storage. `lua/runs/archive` has what Redis keeps of them."""
