-- +goose Up
-- policy and quota are JSON.
CREATE TABLE orgs (
	id TEXT PRIMARY KEY,
	policy TEXT NOT NULL,
	quota TEXT NOT NULL,
	created BIGINT NOT NULL,
	revision BIGINT NOT NULL
);

-- claim is the email until its owner has left, so that nobody belongs to two organisations.
CREATE TABLE members (
	id TEXT PRIMARY KEY,
	org TEXT NOT NULL REFERENCES orgs (id),
	email TEXT NOT NULL,
	claim TEXT UNIQUE,
	name TEXT NOT NULL,
	role TEXT NOT NULL,
	state TEXT NOT NULL,
	quota TEXT NOT NULL,
	created BIGINT NOT NULL,
	revision BIGINT NOT NULL
);

CREATE INDEX members_by_org ON members (org, email);

CREATE TABLE accounts (
	issuer TEXT NOT NULL,
	subject TEXT NOT NULL,
	member TEXT NOT NULL UNIQUE REFERENCES members (id),
	PRIMARY KEY (issuer, subject)
);

-- Here and below, a member of '' is the operator.
ALTER TABLE credentials ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE credentials ADD COLUMN scopes TEXT NOT NULL DEFAULT '';
CREATE INDEX credentials_by_member ON credentials (member);
CREATE INDEX credentials_by_end ON credentials (expires);

ALTER TABLE e2b_sandboxes ADD COLUMN member TEXT NOT NULL DEFAULT '';
CREATE INDEX e2b_sandboxes_by_member ON e2b_sandboxes (member);
ALTER TABLE preview_links ADD COLUMN member TEXT NOT NULL DEFAULT '';

CREATE TABLE terms (
	member TEXT NOT NULL,
	sandbox TEXT NOT NULL,
	born BIGINT NOT NULL,
	seconds BIGINT NOT NULL,
	due BIGINT NOT NULL,
	PRIMARY KEY (member, sandbox)
);

CREATE INDEX terms_by_due ON terms (due);
INSERT INTO terms SELECT '', sandbox, born, seconds, due FROM leases;
DROP TABLE leases;

-- The server's vault. key names the one in the key file that sealed a value.
CREATE TABLE sealed (
	name TEXT PRIMARY KEY,
	key TEXT NOT NULL,
	value TEXT NOT NULL
);

CREATE TABLE sealing (key TEXT NOT NULL);
INSERT INTO sealing VALUES ('');

CREATE TABLE audit (
	seq BIGINT PRIMARY KEY,
	time BIGINT NOT NULL,
	org TEXT NOT NULL,
	actor TEXT NOT NULL,
	action TEXT NOT NULL,
	target TEXT NOT NULL,
	detail TEXT NOT NULL,
	hash TEXT NOT NULL
);

CREATE INDEX audit_by_org ON audit (org, seq);

-- Its one row is also the lock that administrative acts take.
CREATE TABLE audit_head (seq BIGINT NOT NULL, hash TEXT NOT NULL, seal TEXT NOT NULL);
INSERT INTO audit_head VALUES (0, '', '');

-- An offboarding, or the restoring of its backup. restored counts the sandboxes that the successor has got.
CREATE TABLE handovers (
	id TEXT PRIMARY KEY,
	org TEXT NOT NULL,
	member TEXT NOT NULL,
	successor TEXT NOT NULL,
	backup TEXT NOT NULL,
	checksum TEXT NOT NULL,
	step TEXT NOT NULL,
	restored INTEGER NOT NULL,
	problem TEXT NOT NULL,
	started BIGINT NOT NULL,
	lenient BOOLEAN NOT NULL,
	skipped TEXT NOT NULL
);

CREATE INDEX handovers_by_step ON handovers (step);

CREATE TABLE replicas (id TEXT PRIMARY KEY, url TEXT NOT NULL, place TEXT NOT NULL, seen BIGINT NOT NULL);

-- Which replica keeps a member's sandboxes. place names its state folder.
CREATE TABLE leases (member TEXT PRIMARY KEY, replica TEXT NOT NULL, place TEXT NOT NULL);
CREATE INDEX leases_by_replica ON leases (replica);

-- With replicas, every sandbox. One that can move has its record in sealed. folder is the hash of its name.
CREATE TABLE sandboxes (
	member TEXT NOT NULL,
	folder TEXT NOT NULL,
	moves BOOLEAN NOT NULL,
	PRIMARY KEY (member, folder)
);
