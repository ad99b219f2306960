"""From a call to its native code: the variants, the list of passes, and their cache."""
