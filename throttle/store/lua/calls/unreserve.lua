-- A job with a reservation could not be sent.
-- In: reservation
use('depth').unreserve(input.reservation)
