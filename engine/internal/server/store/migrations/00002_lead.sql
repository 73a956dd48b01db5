-- The one row says which of the servers that share a store starts its runs. Times are the database's, in milliseconds since 1970.

-- +goose Up
CREATE TABLE millrace_lead (
  -- As the key, term cannot change while a transaction has it FOR KEY SHARE, and the other columns can.
  term    BIGINT PRIMARY KEY,
  holder  TEXT NOT NULL,
  expires BIGINT NOT NULL,
  -- Until watched, another server is thought to read board.
  watched BIGINT NOT NULL,
  board   BYTEA
);
INSERT INTO millrace_lead (term, holder, expires, watched) VALUES (0, '', 0, 0);
