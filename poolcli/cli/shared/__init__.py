"""What several commands use. Each command has its own module, one folder up."""
