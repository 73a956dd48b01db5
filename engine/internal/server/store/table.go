package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

var (
	// ErrNotFound is also the error for what another tenant has.
	ErrNotFound = errors.New("not found")
	// ErrExists says that a name is taken.
	ErrExists = errors.New("the name is taken")
)

// Record is a pointer to something that is stored.
type Record[T any] interface {
	*T
	Base() *model.Meta
}

// index is what a record can be found by. Its name is unique in its kind and tenant, and it goes when its parent does.
type index struct{ name, parent, state string }

// Table is the records of one kind.
type Table[T any, P Record[T]] struct {
	*Store
	kind  string
	index func(P) index
}

func table[T any, P Record[T]](s *Store, kind string, index func(P) index) Table[T, P] {
	return Table[T, P]{s, kind, index}
}

func orNull(text string) sql.NullString { return sql.NullString{String: text, Valid: text != ""} }

// Insert gives r an id, which sorts after every earlier one. secret, unless nil, is stored beside it as encrypted JSON.
func (t Table[T, P]) Insert(ctx context.Context, tenant string, r P, secret any) error {
	return t.InsertAs(ctx, tenant, t.index(r).name, r, secret)
}

// InsertAs is [Table.Insert] under a name that the record does not show, such as a hash.
func (t Table[T, P]) InsertAs(ctx context.Context, tenant, name string, r P, secret any) error {
	id, err := t.newID(ctx)
	if err != nil {
		return err
	}
	*r.Base() = model.Meta{ID: id, Created: time.Now().UTC().Truncate(time.Millisecond), Tenant: tenant}
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	sealed, err := t.seal(r.Base().ID, secret)
	if err != nil {
		return err
	}
	at := t.index(r)
	if tenant != Root {
		at.parent = cmp.Or(at.parent, tenant)
	}
	result, err := t.write(ctx, "INSERT INTO millrace_records (id, tenant, kind, name, parent, state, bytes, body, secret) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
		r.Base().ID, tenant, t.kind, orNull(name), orNull(at.parent), at.state, len(body)+len(sealed), string(body), sealed)
	return affected(result, err, ErrExists)
}

// newID starts with the time. Servers that share a store take that from it, since their clocks may differ.
func (s *Store) newID(ctx context.Context) (string, error) {
	id := uuid.Must(uuid.NewV7())
	text := hex.EncodeToString(id[:])
	if !s.shared {
		return text, nil
	}
	var now time.Time
	err := s.in(ctx).QueryRowContext(ctx, "SELECT clock_timestamp()").Scan(&now)
	// As in the UUID: milliseconds, its version, and a millisecond's fraction in 12 bits.
	return fmt.Sprintf("%012x7%03x%s", now.UnixMilli(), now.Nanosecond()%1e6>>8, text[16:]), err
}

func affected(result sql.Result, err, none error) error {
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); err != nil || n > 0 {
		return err
	}
	return none
}

// seal ties a secret to its record, so that it cannot be moved to another.
func (s *Store) seal(id string, secret any) ([]byte, error) {
	if secret == nil {
		return nil, nil
	}
	plain, err := json.Marshal(secret)
	return s.box.Seal(nil, nil, plain, []byte(id)), err
}

// Secret reads the one of a record into v.
func (t Table[T, P]) Secret(ctx context.Context, r P, v any) error {
	var sealed []byte
	err := t.in(ctx).QueryRowContext(ctx, "SELECT secret FROM millrace_records WHERE id = $1 AND tenant = $2", r.Base().ID, r.Base().Tenant).Scan(&sealed)
	if errors.Is(err, sql.ErrNoRows) {
		return ErrNotFound
	} else if err != nil || len(sealed) == 0 {
		return err
	}
	plain, err := t.box.Open(nil, nil, sealed, []byte(r.Base().ID))
	if err != nil {
		return fmt.Errorf("decrypt the secret of %s %s: %w", t.kind, r.Base().ID, err)
	}
	return json.Unmarshal(plain, v)
}

// find returns the records that meet a condition, in which $1 is the kind, with their bodies as they are stored.
func (t Table[T, P]) find(ctx context.Context, condition string, args ...any) (all []T, bodies []string, err error) {
	// PostgreSQL refuses such text, and no record has it.
	if slices.ContainsFunc(args, func(arg any) bool {
		s, _ := arg.(string)
		return strings.ToValidUTF8(s, "") != s || strings.Contains(s, "\x00")
	}) {
		return nil, nil, nil
	}
	rows, err := t.in(ctx).QueryContext(ctx, "SELECT tenant, body FROM millrace_records WHERE kind = $1 AND "+condition, append([]any{t.kind}, args...)...)
	if err != nil {
		return nil, nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var r T
		var body string
		if err := errors.Join(rows.Scan(&P(&r).Base().Tenant, &body), json.Unmarshal([]byte(body), &r)); err != nil {
			return nil, nil, err
		}
		all, bodies = append(all, r), append(bodies, body)
	}
	return all, bodies, rows.Err()
}

func (t Table[T, P]) one(ctx context.Context, condition string, args ...any) (P, string, error) {
	all, bodies, err := t.find(ctx, condition, args...)
	if err != nil || len(all) == 0 {
		return nil, "", cmp.Or(err, fmt.Errorf("%s %w", t.kind, ErrNotFound))
	}
	return &all[0], bodies[0], nil
}

// Get returns a tenant's record by its id.
func (t Table[T, P]) Get(ctx context.Context, tenant, id string) (P, error) {
	r, _, err := t.one(ctx, "tenant = $2 AND id = $3", tenant, id)
	return r, err
}

// Named returns a tenant's record by its name.
func (t Table[T, P]) Named(ctx context.Context, tenant, name string) (P, error) {
	r, _, err := t.one(ctx, "tenant = $2 AND name = $3", tenant, name)
	return r, err
}

// Proven returns the record of any tenant that was inserted as the hash of a credential.
func (t Table[T, P]) Proven(ctx context.Context, hash string) (P, error) {
	r, _, err := t.one(ctx, "name = $2", hash)
	return r, err
}

// Query picks some of a tenant's records. A member that is zero picks any.
type Query struct {
	Parent, State string
	// Before is an id.
	Before string
	Limit  int
}

// List returns a tenant's records, newest first.
func (t Table[T, P]) List(ctx context.Context, tenant string, q Query) ([]T, error) {
	condition, args := "tenant = $2", []any{tenant}
	for _, part := range [][2]string{{"parent =", q.Parent}, {"state =", q.State}, {"id <", q.Before}} {
		if part[1] != "" {
			args = append(args, part[1])
			condition += fmt.Sprintf(" AND %s $%d", part[0], len(args)+1)
		}
	}
	if condition += " ORDER BY id DESC"; q.Limit > 0 {
		condition += fmt.Sprint(" LIMIT ", q.Limit)
	}
	all, _, err := t.find(ctx, condition, args...)
	return all, err
}

// Everyones returns the records of all tenants that are in a state, oldest first. It is for the server's own work.
func (t Table[T, P]) Everyones(ctx context.Context, state string) ([]T, error) {
	all, _, err := t.find(ctx, "state = $2 ORDER BY id", state)
	return all, err
}

// Update changes a record, and its secret unless that is nil. change is called again if another update has come between.
func (t Table[T, P]) Update(ctx context.Context, tenant, id string, secret any, change func(P) error) (P, error) {
	sealed, err := t.seal(id, secret)
	for err == nil {
		var r P
		var old string
		if r, old, err = t.one(ctx, "tenant = $2 AND id = $3", tenant, id); err != nil {
			break
		}
		name := t.index(r).name
		if err = change(r); err != nil {
			break
		}
		if at := t.index(r); at.name != name {
			if _, err = t.Named(ctx, tenant, at.name); !errors.Is(err, ErrNotFound) {
				return nil, cmp.Or(err, ErrExists)
			}
		}
		if err = t.replace(ctx, r, old, sealed); !errors.Is(err, errOvertaken) {
			return r, err
		}
		err = nil
	}
	return nil, err
}

var errOvertaken = errors.New("overtaken")

func (t Table[T, P]) replace(ctx context.Context, r P, old string, sealed []byte) error {
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	at := t.index(r)
	set, args := "", []any{orNull(at.name), at.state, string(body), len(body) - len(old), r.Base().ID, old}
	if sealed != nil {
		set, args = " - COALESCE(LENGTH(secret), 0), secret = $7", append(args, sealed)
		args[3] = len(body) - len(old) + len(sealed)
	}
	result, err := t.write(ctx, "UPDATE millrace_records SET name = COALESCE($1, name), state = $2, body = $3, bytes = bytes + $4"+set+" WHERE id = $5 AND body = $6", args...)
	return affected(result, err, errOvertaken)
}

// Put stores a record that one goroutine alone changes.
func (t Table[T, P]) Put(ctx context.Context, r P) error {
	_, err := t.Update(ctx, r.Base().Tenant, r.Base().ID, nil, func(stored P) error { *stored = *r; return nil })
	return err
}

// Delete removes a record, and all that belongs to it.
func (t Table[T, P]) Delete(ctx context.Context, tenant, id string) error {
	if _, err := t.Get(ctx, tenant, id); err != nil {
		return err
	}
	_, err := t.write(ctx, "DELETE FROM millrace_records WHERE id = $1", id)
	return err
}

// Expire removes the records of all tenants that were made before a time.
func (t Table[T, P]) Expire(ctx context.Context, before time.Time) error {
	// An id starts with its milliseconds.
	_, err := t.write(ctx, "DELETE FROM millrace_records WHERE kind = $1 AND state = '' AND id < $2", t.kind, fmt.Sprintf("%012x", before.UnixMilli()))
	return err
}
