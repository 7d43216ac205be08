-- A holder is done: a worker that shuts down, or a caller that leaves its block.
-- In: holder
use('holders').dismiss(input.holder)
