"""One file for each network, to be read beside its paper's table."""
