"""The IPython magics: thin callers of `api`."""
