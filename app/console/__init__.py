"""The operator's pages under /console, rendered on the server.

`access` decides who may see them, `blueprint` puts them together, and each other module is a page or a part of one.
"""
