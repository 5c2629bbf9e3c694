-- +goose Up
CREATE TABLE credentials (
	hash TEXT PRIMARY KEY,
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	created BIGINT NOT NULL,
	expires BIGINT NOT NULL
);

-- born tells a sandbox from a later one of the same name.
CREATE TABLE leases (
	sandbox TEXT PRIMARY KEY,
	born BIGINT NOT NULL,
	seconds BIGINT NOT NULL,
	due BIGINT NOT NULL
);
