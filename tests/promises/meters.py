"""What each kind of rule allows, as docs/guides/rules.md words it, for a changing limit."""

from tests.promises.scenarios import CLOCK_OFFSET

SLACK = 1e-3  # The store rounds to microseconds.
BUCKETS = ("LeakyBucket", "TokenBucket")


class Meter:
    """It remembers the `spends`, each a time and a cost, that its limit still looks at.

    They stay when the limit changes. A bucket has one, which is its level. Where a TokenBucket's
    burst changes by itself, a level above the new burst is `forgiven`. But the
    largest burst since it was last full still bounds the whole level.
    """

    def __init__(self, forgives=False):
        self.forgives, self.forgiven, self.largest_burst = forgives, 0, 0
        self.limit, self.spends, self.now = None, [], 0
        self.last_start, self.last_cost = 0, 0

    @property
    def spent(self):
        return sum(cost for _, cost in self.spends)

    def advance(self, now):
        limit, elapsed, self.now = self.limit, now - self.now, now
        if not limit:
            self.spends = []
        elif limit.kind in BUCKETS:
            self.spends = [(self.last_start, max(0, self.spent - elapsed * limit.rate))]
        elif limit.kind == "FixedWindow":
            began = now - (now + CLOCK_OFFSET) % limit.period
            self.spends = [each for each in self.spends if each[0] >= began - 1e-9]
        else:
            self.spends = [each for each in self.spends if each[0] > now - limit.period + 1e-5]
        self.forgiven = min(self.forgiven, self.spent)

    def change(self, limit):
        old, self.limit = self.limit, limit
        if limit == old:
            return
        if limit and old and limit.kind in BUCKETS and old.kind not in BUCKETS:
            self.spends = [(self.last_start, self.level_after(self.spends))]
        if limit and limit.kind == "LeakyBucket":  # The next job waits cost ÷ the rate in force.
            level = self.level_after([(self.last_start, self.last_cost)])
            self.spends = [(self.last_start, min(self.spent, level))]
        if limit and limit.burst and self.forgives:
            self.forgiven = max(self.forgiven, self.spent - limit.burst)
        self.advance(self.now)

    def level_after(self, spends):
        level, before = 0, 0
        for time, cost in [*spends, (self.now, 0)]:
            level = max(0, level - (time - before) * self.limit.rate) + cost
            level, before = min(level, self.limit.size), time
        return level

    def allows(self, cost, reserve=0):
        if self.limit.kind == "LeakyBucket":
            return self.spent <= SLACK
        size = self.limit.size
        if self.limit.burst:
            size = min(size + self.forgiven, max(size, self.largest_burst))
        return self.spent + cost <= size - reserve + SLACK

    def charge(self, cost):
        burst = (self.limit and self.limit.burst) or 0
        self.largest_burst = max(burst, self.largest_burst if self.spent else 0)
        self.spends.append((self.now, cost))
        self.last_start, self.last_cost = self.now, cost
