"""Live galleries in the ledger. The web process enrols, lists and forgets; workers follow the changes.

The matching itself is `cutlayer.matching`.
"""
