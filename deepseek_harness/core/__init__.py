"""The vocabulary that plugins and front ends share, and the keys of the services between them."""
