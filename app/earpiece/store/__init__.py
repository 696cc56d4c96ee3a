"""Stores records in a SQLite journal and in Redis.

A *lane* is what one process wrote to one run. It has a random token, and numbers its entries from
1. Redis keeps a *mark* for each lane, the number of the last entry that it has, and appends only
what comes next. So a batch that is *shipped* (copied to Redis) twice is stored once. A run's
*stamp* is the time of its last deletion, on Redis's clock, so the machines' clocks need not agree.
"""
