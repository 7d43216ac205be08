"""When held jobs will start: arithmetic over plain values, with no I/O.

backlog.py    what is held, as the store describes it
ceilings.py   a limiter's limit at each time to come
meters.py     how a limiter fills and empties
batches.py    lines of batches as lines of starts
flows.py      lines as streams of work, with similar ones merged
choices.py    streams that may take any one of several keys
sharing.py    how streams share what the meters allow
estimate.py   runs the streams forward, from one change of pace to the next
endings.py    the end of a backlog, apart from the keys that are stuck
rivals.py     many estimates for one backlog
run_times.py  how long jobs will run
"""
