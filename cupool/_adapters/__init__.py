"""Arrays that are traced or lazy, and so cannot go straight to a plan."""
