-- +goose Up
-- The sign-ins that have succeeded, until their cookies have expired. One that has only begun is stored nowhere.
CREATE TABLE spent_states (state TEXT PRIMARY KEY, expires BIGINT NOT NULL);
