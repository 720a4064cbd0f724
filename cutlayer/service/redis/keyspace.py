"""The name of every Redis key and channel. A name that ends in a colon is a prefix.

The Lua scripts write `keyspace.NAME`, which `connection` replaces with the value from here.
"""

# Server keys and models.
API_KEYS = "cl:keys"  # hash: each server key's record, by id
MODELS = "cl:models"  # hash: each model's record, by name
POOLS = "cl:pools"  # set: the pools that models have been published to
BASELINES = "cl:baselines"  # hash: each head's answers in its audit, by its extractor's id and its own
CATALOG_CHANNEL = "cl:catalog"  # channel: a server key or a model has changed

# Jobs.
JOB = "cl:job:"  # + id: its record as JSON. Once it has succeeded, a newline and its results follow
FEATURES = "cl:features:"  # + id: its features, until it ends
INCOMING = "cl:incoming:"  # + a random name: large features, for the moment before their job is submitted
PART_FEATURES = "cl:part-features:"  # + id: where the features move to when a job is run in parts
PART_RESULTS = "cl:part-results:"  # + id: the results of its parts so far
ENDED_CHANNEL = "cl:ended:"  # + a web process's name, channel: the jobs that it waits for, as they end
DISK_ROOM = "cl:disk-room"  # the bytes of jobs that the disk can still take; absent with an outside Redis

# The queue. `lua/_turns.lua` defines lanes and groups, and `lua/_jobs.lua` states and suspects.
STATES = "cl:queue:states"  # hash: each unfinished job's state, by id
LANE = "cl:queue:lane:"  # + lane, list: the ids of its waiting jobs
TURNS = "cl:queue:turns:"  # + group, sorted set: its members that have waiting jobs, by the time they have used
TURN_LEVELS = "cl:queue:turn-levels"  # hash: for each group, the used time at which a new member starts
OLDEST = "cl:queue:oldest:"  # + pool, sorted set: its lanes, by when their first job was accepted
SUSPECTS = "cl:queue:suspects:"  # + pool, list: the ids of its waiting suspects
LEASE = "cl:queue:lease:"  # + token, list: the ids of the batch
LEASES = "cl:queue:leases"  # sorted set: tokens, by when their leases run out
RECENT_DEATHS = "cl:queue:recent-deaths"  # how many ordinary batches have lately lost their worker
LAST_ACCEPTED = "cl:queue:last-accepted"  # hash: when each pool last accepted a job
JOBS_SIGNAL = "cl:nudge:"  # + pool, list: a worker that waits for jobs blocks on it
WAKEUP_SENT = "cl:queue:wakeup-sent"  # hash: when a wake-up task was last sent for each pool
DEADLINES = "cl:deadlines"  # sorted set: the ids of waiting jobs that have a deadline, by that deadline

# The way to the ledger. `lua/_ended.lua` defines entries, and `service/hashes.py` owners' hashes.
ENDED = "cl:ledger:ended"  # list: an entry for each job or webhook that waits to be moved
OPEN_BATCH = "cl:ledger:open-batch"  # hash: the token and the count of the entries that are being moved
MOVED = "cl:ledger:moved"  # the number of the last batch that left Redis, until all that has left has expired
ADOPTED = "cl:ledger:adopted"  # how far the first mover has listed what ended before it. Absent with no ledger
LEDGER_REPORT = "cl:ledger:report"  # what the mover last said of the ledger
OVER_DISK_SHARE = "cl:ledger:over-share"  # hash: when the first job expires, for each owner that may store no more

# Callers.
ERASED = "cl:erased:"  # + a subject's hash: when it was last erased, for as long as an earlier token could live
RATE = "cl:rate:"  # + an owner's hash: the steady time by which its requests so far are within its rate
REFUSED = "cl:refused"  # sorted set: a cause and a server key's id, by when a limit last refused a request

# The queue as cutlayer 0.1 stored it. `queue/migration.py` empties these.
OLD_LANE = "cl:lane:"  # + pool and lane, list: ids
OLD_LANES = "cl:lanes:"  # + pool, sorted set: its lanes
OLD_SUSPECTS = "cl:suspects:"  # + pool, list: ids
OLD_LEASE = "cl:lease:"  # + token, list: ids
OLD_LEASES = "cl:leases"  # sorted set: tokens

# The steady clock, which `lua/_base.lua` defines.
SWEPT = "cl:swept"  # the steady time of the last sweep
CLOCK_OFFSET = "cl:clock-offset"  # how far the steady clock is ahead of Redis's

# Webhooks.
DELIVERY = "cl:delivery:"  # + id, hash: its own copy of the job, its status and its attempts
DUE = "cl:due:"  # + receiver, sorted set: its deliveries, by when each is due or its lease runs out
RECEIVERS = "cl:receivers"  # sorted set: receivers, by when they are next due
PENDING_DELIVERIES = "cl:deliveries:pending:"  # + server key's id, sorted set: ids, by when they became pending
FAILED_DELIVERIES = "cl:deliveries:failed:"  # + server key's id, sorted set: ids, by when they failed
DELIVERIES_SIGNAL = "cl:nudge-webhooks"  # list: the webhooks process blocks on it
SENDER_SEEN = "cl:sender-seen"  # exists for a few seconds after a webhooks process has looked for deliveries

# Galleries.
NON_MATCHES = "cl:non-matches:"  # + a hash of a key and subject: its rows that found no match, until its hour ends

# Workers.
CELERY_QUEUE = "cutlayer."  # + pool, list: Celery's own queue of wake-up tasks
WORKERS = "cl:workers"  # hash: each worker's latest report, by its name
STAGED = "cl:staged"  # sorted set: releases that workers are asked to load, by when the request runs out

# Counts.
LOAD = "cl:load"  # hash: unfinished jobs and their bytes, in all and for each pool, server key and subject
REFUNDS = "cl:kept:"  # + time, hash: the bytes in LOAD that Redis will have expired by then
REFUND_TIMES = "cl:kept"  # sorted set: those times
TOTALS = "cl:totals"  # hash: ended jobs, by model, version and status
EVENTS = "cl:events"  # hash: counters for the metrics
HISTOGRAMS = "cl:measures"  # hash: the counts of the metrics' histograms
REQUESTS = "cl:requests"  # hash: the web processes' requests, as `ops/request_counts.py` counts them
REQUESTS_ADDED = "cl:requests-added:"  # + a web process's name: the number of the last counts that it added

# The console.
HISTORY = "cl:history"  # sorted set: samples of the service's counts, by their time
HOST_FAULTS = "cl:host-faults"  # hash: what only one host can see to be wrong, by the name of the role that saw it
REVOKED_SIGN_INS = "cl:revoked-sign-ins"  # hash: when each revoked sign-in would have expired, by its hash


def read_batch_command(token: str) -> tuple[str, ...]:
    """The command that reads the jobs of a lease, each followed by its features.

    SORT_RO is the one command that reads the keys named in a list, which keeps features out of Lua. It is spelled
    out because redis-py's `sort_ro` sends SORT, which a full Redis refuses.
    """
    return ("SORT_RO", LEASE + token, "BY", "nosort", "GET", JOB + "*", "GET", FEATURES + "*")
