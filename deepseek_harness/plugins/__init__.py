"""The built-in plugins. Each uses only the API that any other plugin has."""
