// Package database opens hutchd's SQLite or PostgreSQL. Both take the same queries and the same migrations.
package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // the driver

	"github.com/hutch/hutch/internal/hint"
)

// Patience bounds a query or a transaction, so that a database which hangs is told from one that is slow.
const Patience = 10 * time.Second

// File is SQLite's.
const File = "hutchd.db"

const maxConnections = 16

// DB is safe for concurrent use. SQLite has one connection, so a transaction must make all of its queries through its own Querier.
type DB struct {
	*sql.DB
	IsPostgres bool
}

// Querier is a DB or a transaction.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// Open brings a database up to date: the PostgreSQL at address, or if that is "", SQLite's file in dir.
func Open(address, dir string) (*DB, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if address != "" {
		return openPostgres(address)
	}
	name := url.URL{Scheme: "file", Path: filepath.ToSlash(filepath.Join(dir, File)), OmitHost: true,
		RawQuery: "_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"}
	opened, err := sql.Open("sqlite", name.String())
	if err != nil {
		return nil, err
	}
	// SQLite's own wait for a lock sleeps for milliseconds.
	opened.SetMaxOpenConns(1)
	db := &DB{DB: opened}
	if err := db.migrate(); err != nil {
		db.Close()
		return nil, hint.Wrap(fmt.Errorf("open the database in %s: %w", dir, err),
			"restore it from a backup; moved away, it is made anew without its keys and organisations, and no sandbox's files are lost")
	}
	return db, nil
}

func openPostgres(address string) (*DB, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil { // which may quote a password
		return nil, hint.Wrap(errors.New("the database's address cannot be read"), "write it like postgres://hutch@db.example.com/hutch")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = Patience / 2
	}
	// A replica that hangs in a transaction must not hold the others up for long.
	config.RuntimeParams["idle_in_transaction_session_timeout"] = fmt.Sprint(Patience.Milliseconds())
	db := &DB{DB: stdlib.OpenDB(*config), IsPostgres: true}
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	if err := db.migrate(); err != nil {
		db.Close()
		return nil, hint.Wrap(fmt.Errorf("open the database %s at %s: %w", config.Database, config.Host, err), "check that PostgreSQL runs, and that this role may create tables there")
	}
	return db, nil
}

// Transact commits if do returns nil, and otherwise changes nothing.
func (db *DB) Transact(ctx context.Context, do func(ctx context.Context, tx Querier) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return db.Explain(err)
	}
	if err = do(ctx, tx); err != nil {
		_ = tx.Rollback() // a connection that is lost rolls back too
		return db.Explain(err)
	}
	return db.Explain(tx.Commit())
}

// Bounded returns a context for one query. SQLite cannot hang, and would start a goroutine to watch it.
func (db *DB) Bounded() (context.Context, context.CancelFunc) {
	if !db.IsPostgres {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), Patience)
}

// Check fails with hint.Unavailable if the database does not answer.
func (db *DB) Check() error {
	ctx, cancel := context.WithTimeout(context.Background(), Patience/2)
	defer cancel()
	if db.PingContext(ctx) != nil {
		return hint.Because(hint.Unavailable, errors.New("the server's database does not answer"), "try again in a moment; the sandboxes go on")
	}
	return nil
}

// Explain replaces an error that comes of the database being down. It may not be called within a transaction.
func (db *DB) Explain(err error) error {
	if err == nil || len(hint.Of(err)) > 0 {
		return err
	}
	if down := db.Check(); down != nil {
		return down
	}
	return err
}

// Scanner is a row.
type Scanner interface{ Scan(into ...any) error }

// List returns what scan makes of each row. It is never nil.
func List[T any](ctx context.Context, q Querier, scan func(Scanner) (T, error), query string, args ...any) ([]T, error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	list := []T{}
	for rows.Next() {
		item, err := scan(rows)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, rows.Err()
}

// Text scans a row of one column.
func Text(row Scanner) (text string, err error) {
	err = row.Scan(&text)
	return text, err
}

// Changed runs a statement, and reports whether it touched a row.
func Changed(ctx context.Context, q Querier, statement string, args ...any) (bool, error) {
	result, err := q.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, err
	}
	count, err := result.RowsAffected()
	return count > 0, err
}
