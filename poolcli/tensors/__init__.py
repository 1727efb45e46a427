"""Where values come from and go to: arrays, and files of any size. Nothing is ever unpickled."""
