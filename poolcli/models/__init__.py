"""The pools of a whole model. A format's reader is imported only where it is needed."""
