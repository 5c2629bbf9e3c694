package database

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"io/fs"

	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrations embed.FS

// guardsVersion is the one migration that differs between the two. It makes the audit trail append-only, and gives PostgreSQL SQLite's clock.
const guardsVersion = 5

const (
	sqliteGuards = `
CREATE TRIGGER audit_no_update BEFORE UPDATE ON audit BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER audit_no_delete BEFORE DELETE ON audit BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;`
	postgresGuards = `
CREATE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'the audit trail is append-only'; END $$;
CREATE TRIGGER audit_no_update BEFORE UPDATE OR DELETE OR TRUNCATE ON audit FOR EACH STATEMENT EXECUTE FUNCTION audit_refuse();
CREATE FUNCTION unixepoch() RETURNS BIGINT LANGUAGE sql AS 'SELECT floor(extract(epoch FROM clock_timestamp()))::BIGINT';`
)

// migrationLock is any number that all replicas agree on.
const migrationLock = 0x6875746368

func (db *DB) migrate() error {
	ctx := context.Background()
	dialect, guards := goose.DialectSQLite3, sqliteGuards
	if db.IsPostgres {
		dialect, guards = goose.DialectPostgres, postgresGuards
		// Replicas start together. goose's own lock would come after it has made its table.
		turn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer turn.Close()
		if _, err := turn.ExecContext(ctx, `SELECT pg_advisory_lock($1)`, migrationLock); err != nil {
			return err
		}
		defer func() { _, _ = turn.ExecContext(ctx, `SELECT pg_advisory_unlock($1)`, migrationLock) }()
	}
	files, _ := fs.Sub(migrations, "migrations")
	provider, err := goose.NewProvider(dialect, db.DB, files, goose.WithGoMigrations(goose.NewGoMigration(guardsVersion,
		&goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, guards)
			return err
		}}, nil)))
	if err != nil {
		return err
	}
	current, newest, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current > newest {
		return errors.New("it was written by a newer hutchd")
	}
	_, err = provider.Up(ctx)
	return err
}
