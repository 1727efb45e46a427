"""One framework's pool in another's words. `search` explains how a translation is found."""
