// Package keyring is the server's vault: values in the database, sealed with AES-256-GCM under a key that is in a file.
//
// Whoever has only the database can read none of them, nor move one to another name.
package keyring

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"sync"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
)

// Keyring is safe for concurrent use.
type Keyring struct {
	db   *database.DB
	file file
	// made has the results of Secret, which never change.
	made sync.Map
}

// Open fails unless the file has the key that the database is sealed with. With mayMake, a new database gets a new file.
func Open(ctx context.Context, db *database.DB, path string, mayMake bool) (*Keyring, error) {
	k := &Keyring{db: db, file: file(path)}
	return k, db.Transact(ctx, func(ctx context.Context, tx database.Querier) error {
		current, err := lockSealing(ctx, tx)
		if err != nil {
			return err
		}
		if current != "" {
			_, err = k.file.find(current)
			return err
		}
		if mayMake && !k.file.exists() {
			if err := k.file.grow(); err != nil {
				return err
			}
		}
		keys, err := k.file.read()
		if err == nil {
			_, err = tx.ExecContext(ctx, `UPDATE sealing SET key = $1`, keys[len(keys)-1].id)
		}
		return err
	})
}

// lockSealing returns the id of the key for new values, which no rotation changes until tx ends.
func lockSealing(ctx context.Context, tx database.Querier) (string, error) {
	return database.Text(tx.QueryRowContext(ctx, `UPDATE sealing SET key = key RETURNING key`))
}

// Put adds or replaces a value, within a transaction.
func (k *Keyring) Put(ctx context.Context, tx database.Querier, name string, value []byte) error {
	// Shared, so that writers do not take turns. SQLite's do anyway.
	current, err := database.Text(tx.QueryRowContext(ctx, `SELECT key FROM sealing`+map[bool]string{true: ` FOR SHARE`}[k.db.IsPostgres]))
	if err != nil {
		return err
	}
	return k.write(ctx, tx, `INSERT INTO sealed VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET key = $2, value = $3`, current, name, value)
}

func (k *Keyring) write(ctx context.Context, tx database.Querier, statement, id, name string, value []byte) error {
	key, err := k.file.find(id)
	if err == nil {
		_, err = tx.ExecContext(ctx, statement, name, id, base64.StdEncoding.EncodeToString(key.Seal(nil, nil, value, []byte(name))))
	}
	return err
}

// Get returns nil if there is none.
func (k *Keyring) Get(ctx context.Context, q database.Querier, name string) ([]byte, error) {
	var id, text string
	if err := q.QueryRowContext(ctx, `SELECT key, value FROM sealed WHERE name = $1`, name).Scan(&id, &text); errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	key, err := k.file.find(id)
	if err != nil {
		return nil, err
	}
	sealed, _ := base64.StdEncoding.DecodeString(text)
	value, err := key.Open([]byte{}, nil, sealed, []byte(name))
	if err != nil {
		return nil, fmt.Errorf("the sealed value %q is damaged; restore the database from a backup", name)
	}
	return value, nil
}

// Remove does nothing if there is none.
func (*Keyring) Remove(ctx context.Context, tx database.Querier, name string) error {
	_, err := tx.ExecContext(ctx, `DELETE FROM sealed WHERE name = $1`, name)
	return err
}

// Secret returns random bytes for one purpose: the same on every replica, and after a rotation. It may not be called within a transaction.
func (k *Keyring) Secret(ctx context.Context, purpose string) ([]byte, error) {
	if value, known := k.made.Load(purpose); known {
		return value.([]byte), nil
	}
	var value []byte
	err := k.db.Transact(ctx, func(ctx context.Context, tx database.Querier) (err error) {
		if _, err := lockSealing(ctx, tx); err != nil {
			return err
		}
		if value, err = k.Get(ctx, tx, "secret/"+purpose); value != nil || err != nil {
			return err
		}
		value = make([]byte, keySize)
		_, _ = rand.Read(value)
		return k.Put(ctx, tx, "secret/"+purpose, value)
	})
	if err == nil {
		k.made.Store(purpose, value)
	}
	return value, err
}

// Rotate has new values sealed with the file's last key, and returns its id. With mayMake, it adds that key if the last is in use.
// If the last rotation was cut short, it changes nothing. Reseal must follow the transaction.
func (k *Keyring) Rotate(ctx context.Context, tx database.Querier, mayMake bool) (id string, err error) {
	current, err := lockSealing(ctx, tx)
	if err != nil {
		return "", err
	}
	if stale, err := staleNames(ctx, tx, current); len(stale) > 0 || err != nil {
		return current, err
	}
	keys, err := k.file.read()
	if err == nil && mayMake && keys[len(keys)-1].id == current {
		if err = k.file.grow(); err == nil {
			keys, err = k.file.read()
		}
	}
	if err != nil {
		return "", err
	}
	if id = keys[len(keys)-1].id; id == current {
		return "", hint.Wrap(fmt.Errorf("the last key in %s is in use already", k.file), "first add a line from `openssl rand -hex 32` to it, on every replica")
	}
	_, err = tx.ExecContext(ctx, `UPDATE sealing SET key = $1`, id)
	return id, err
}

func staleNames(ctx context.Context, tx database.Querier, current string) ([]string, error) {
	return database.List(ctx, tx, database.Text, `SELECT name FROM sealed WHERE key <> $1 LIMIT 200`, current)
}

// Reseal brings every value under the key for new ones, a few in each transaction, and counts them.
func (k *Keyring) Reseal(ctx context.Context) (count int, err error) {
	for before := -1; err == nil && count > before; {
		before = count
		err = k.db.Transact(ctx, func(ctx context.Context, tx database.Querier) error {
			current, err := lockSealing(ctx, tx)
			if err != nil {
				return err
			}
			names, err := staleNames(ctx, tx, current)
			for i := 0; err == nil && i < len(names); i++ {
				var value []byte
				if value, err = k.Get(ctx, tx, names[i]); value != nil {
					// Not Put, which would bring back one that has just been removed.
					err = k.write(ctx, tx, `UPDATE sealed SET key = $2, value = $3 WHERE name = $1`, current, names[i], value)
				}
			}
			count += len(names)
			return err
		})
	}
	return count, err
}
