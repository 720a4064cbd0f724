"""Tasks: what differs in training and auditing between heads that answer with a class, with tags or with numbers.

Each kind has a file, which reads its true answers and gives its loss, its metrics and the audit's floor.
"""
