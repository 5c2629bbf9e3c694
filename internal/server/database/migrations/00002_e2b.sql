-- +goose Up
-- The sandboxes and snapshots of E2B's API. record is JSON, and holds the deadline.
CREATE TABLE e2b_sandboxes (
	id TEXT PRIMARY KEY,
	record TEXT NOT NULL
);
