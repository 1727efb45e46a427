"""The reader of printed and typed tensors."""
