"""A regular package, which an extension from another folder has to join."""
