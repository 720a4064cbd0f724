"""The HTTP interface: a Flask app for a server that runs requests as gevent greenlets."""
