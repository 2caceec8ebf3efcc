"""From a spec and an array to a result: the plan, its one cache, and the checks of where a result goes."""
