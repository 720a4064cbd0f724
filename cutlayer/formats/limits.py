"""Limits that are part of the protocol, so that the server and its clients must agree on them."""

MAX_BUNDLE_BYTES = 1 << 30
# The elements to which a stored input of the self-test may be repeated.
MAX_TEST_ELEMENTS = 1 << 26
# The values in one sample's features.
MAX_DIM = 1 << 20
# The scored labels in all of a job's results: for one class head, its rows times its top_k.
MAX_JOB_SCORES = 50_000
# This many numbers take about the room of one scored label, and count as one.
NUMBERS_PER_SCORE = 3
# How long the server holds a request open while it waits for a job to end.
MAX_WAIT_SECONDS = 25
