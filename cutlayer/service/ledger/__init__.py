"""The ledger: the SQL database of what must be kept. Redis holds only work in flight.

It is SQLite in the home, or PostgreSQL at DATABASE_URL. `database` connects, `schema` lists the tables, and
`migrations` makes them. Every module here but `errors` imports SQLAlchemy, so commands and workers import them late.
"""
