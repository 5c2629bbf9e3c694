-- +goose Up
-- For listing. The relay goes by the URL that is in sealed, with the key.
CREATE TABLE providers (
	org TEXT NOT NULL REFERENCES orgs (id),
	style TEXT NOT NULL,
	url TEXT NOT NULL,
	updated BIGINT NOT NULL,
	PRIMARY KEY (org, style)
);

-- How often a sandbox's virtual keys have been ended. A sandbox of '' is all of the member's.
CREATE TABLE virtual_key_ends (
	member TEXT NOT NULL REFERENCES members (id),
	sandbox TEXT NOT NULL,
	times BIGINT NOT NULL,
	PRIMARY KEY (member, sandbox)
);

-- day is like 2026-01-31, in UTC. The cached tokens are among those of the input.
CREATE TABLE model_usage (
	member TEXT NOT NULL REFERENCES members (id),
	day TEXT NOT NULL,
	style TEXT NOT NULL,
	requests BIGINT NOT NULL,
	input_tokens BIGINT NOT NULL,
	output_tokens BIGINT NOT NULL,
	cached_tokens BIGINT NOT NULL,
	PRIMARY KEY (member, day, style)
);
