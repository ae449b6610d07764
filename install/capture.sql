-- Capture from the write-ahead log

-- It is not dumped: a restored database has no slot, and its jobs start with a comparison.
CREATE TABLE scd2_internal.capture_positions (slot text PRIMARY KEY, positions bytea NOT NULL);
COMMENT ON TABLE scd2_internal.capture_positions IS 'how far the tables of each job have got in the write-ahead log';
