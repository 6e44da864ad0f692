"""State machines: the builder, its compiler, and the calls that drive and inspect them."""
