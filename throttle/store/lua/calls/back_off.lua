-- A RetryAfter has left a caller's block.
-- In: the receipt as a blob, duration, and perhaps rules
use('receipts').pause(cmsgpack.unpack(blob(input.receipt)), input.rules, input.duration)
