"""Is a result right? This sees a plan and the reference, never a dialect."""
