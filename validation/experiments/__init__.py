"""Many training runs under one measure: comparisons of losses, and the poster's figures."""
