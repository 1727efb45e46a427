"""From a request in a dialect to a plan."""
