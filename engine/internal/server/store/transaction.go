package store

import (
	"context"
	"database/sql"
	"errors"
)

// A context carries the transaction that it is in, and the [Term] that it is of.
type (
	transactionKey struct{}
	termKey        struct{}
)

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

type transaction struct {
	*sql.Tx
	ordered bool
}

func (s *Store) in(ctx context.Context) querier {
	if tx, ok := ctx.Value(transactionKey{}).(transaction); ok {
		return tx
	}
	return s.db
}

// write is the way of every statement that changes a record, so that none escapes the fence of a term.
func (s *Store) write(ctx context.Context, query string, args ...any) (result sql.Result, err error) {
	do := func(ctx context.Context) error {
		result, err = s.in(ctx).ExecContext(ctx, query, args...)
		return err
	}
	if s.shared && ctx.Value(termKey{}) != nil {
		err = s.Atomically(ctx, do)
	} else {
		err = do(ctx)
	}
	return result, err
}

// Atomically commits all that do writes, or none of it. do reaches the store only with the context that it is given,
// and waits for nothing else. Within a transaction, it is part of that.
func (s *Store) Atomically(ctx context.Context, do func(context.Context) error) error {
	if ctx.Value(transactionKey{}) != nil {
		return do(ctx)
	}
	return s.transact(ctx, false, do)
}

// InOrder is [Store.Atomically], after or before each other call of InOrder by any server. It cannot be called within Atomically.
func (s *Store) InOrder(ctx context.Context, do func(context.Context) error) error {
	if tx, within := ctx.Value(transactionKey{}).(transaction); tx.ordered {
		return do(ctx)
	} else if within {
		return errors.New("a transaction has asked for its place in order too late")
	}
	// Those that wait here hold no connection.
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return s.transact(ctx, true, do)
}

func (s *Store) transact(ctx context.Context, ordered bool, do func(context.Context) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // after a commit it does nothing, and before one there is an error to tell
	if ordered && s.shared {
		if _, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock(hashtext('millrace order ' || current_schema()))"); err != nil {
			return err
		}
	}
	if term, ok := ctx.Value(termKey{}).(*Term); ok && s.shared {
		if err := term.fence(ctx, tx); err != nil {
			return err
		}
	}
	if err := do(context.WithValue(ctx, transactionKey{}, transaction{tx, ordered})); err != nil {
		return err
	}
	return tx.Commit()
}
