-- +goose Up
-- born tells a sandbox from a later one of the same name.
CREATE TABLE preview_links (
	hash TEXT PRIMARY KEY,
	sandbox TEXT NOT NULL,
	born BIGINT NOT NULL,
	port INTEGER NOT NULL,
	expires BIGINT NOT NULL
);

CREATE INDEX preview_links_by_sandbox ON preview_links (sandbox);
