"""Entries to store, and a reader that follows a run as the reports do."""

import pickle
import time

from earpiece.records import Record, Score, decode_entry, new_request_id

ODD_RUNS = [
    "a{b}c",
    "{}",
    "}{",
    "",
    "%",
    "a/b:c",
    "a%2Fb:c",
    "音声 🎧",
    "a\nb\u2028",
    "a\0b",
    "a\0c",
    "7",
]


def records(count, run="asr"):
    fields = {"route": "chat", "status": 200, "outcome": "ok", "model": "m", "latency_s": 0.1 + 0.2}
    return [
        Record(request_id=new_request_id(run), run=run, time=time.time(), **fields)
        for _ in range(count)
    ]


def scores(count, run="asr"):
    return [Score(run=run, time=1.5, task=str(n), scores={"reward": n / 7}) for n in range(count)]


def ids(entries):
    return sorted(entry.request_id for entry in entries)


class Follower:
    def __init__(self, reader, run="asr"):
        self.reader, self.run = reader, run
        self.cursor, self.entries, self.resets, self.partial = None, [], 0, None
        self.gaps = ()

    def read(self):
        while True:
            page = self.reader.read(self.run, self.cursor)
            assert len(page.entries) <= 12_500
            if page.reset:
                self.entries, self.resets = [], self.resets + 1
            self.entries += map(decode_entry, page.entries)
            self.cursor, self.partial = pickle.loads(pickle.dumps(page.cursor)), page.partial
            self.gaps = page.gaps
            if not page.more:
                return self.entries

    def ids(self):
        return ids(self.read())
