"""The ways to make a request: `Session`, the helper and doit tasks. This layer chooses the backend."""
