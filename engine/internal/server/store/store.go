// Package store is the server's database, in SQLite or PostgreSQL.
//
// Everything is a record of one tenant, and every way to one takes that tenant. So
// keeping tenants apart is the work of a few statements, and not of each route.
package store

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the driver "sqlite"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

//go:embed migrations
var migrations embed.FS

// Store is safe for concurrent use.
type Store struct {
	db  *sql.DB
	box cipher.AEAD
	// turn is held within [Store.InOrder].
	turn chan struct{}
	// shared says that other servers may use it too, as only PostgreSQL allows. leaseDB then has a connection that no request can keep from a [Term].
	shared   bool
	leaseDB  *sql.DB
	takeover time.Duration

	Tenants     Table[model.Tenant, *model.Tenant]
	Users       Table[model.User, *model.User]
	Tokens      Table[model.Token, *model.Token]
	Sessions    Table[model.Session, *model.Session]
	Audit       Table[model.AuditEntry, *model.AuditEntry]
	Datasources Table[model.Datasource, *model.Datasource]
	Plugins     Table[model.Plugin, *model.Plugin]
	Jobs        Table[model.Job, *model.Job]
	Revisions   Table[model.Revision, *model.Revision]
	Runs        Table[model.Run, *model.Run]
	Details     Table[model.Details, *model.Details]
	Webhooks    Table[model.Webhook, *model.Webhook]
	Alerts      Table[model.Alert, *model.Alert]
	// Launches are of [Root], since one may outlast its tenant. The state of one is the id of its run, or [Ended].
	Launches Table[model.Launch, *model.Launch]
}

// Root owns the tenants themselves.
const Root = "root"

// Scheduled is the state of a job that has a schedule.
const Scheduled = "scheduled"

// Ended is the state of a launch that only waits to be collected.
const Ended = "ended"

// Numbered is the name of a plugin's version, or of a job's revision.
func Numbered(of string, number int) string { return fmt.Sprint(of, "@", number) }

// KeyBytes is the size of the key that secrets are encrypted with.
const KeyBytes = 32

// Open takes a PostgreSQL URL or the path of an SQLite file, and brings its tables up to date.
// takeover is how long the other servers of a PostgreSQL store wait for this one if it falls silent.
func Open(ctx context.Context, location string, key []byte, takeover time.Duration) (s *Store, err error) {
	s = &Store{turn: make(chan struct{}, 1)}
	block, err := aes.NewCipher(key)
	if err == nil {
		s.box, err = cipher.NewGCMWithRandomNonce(block)
	}
	if err != nil {
		return nil, fmt.Errorf("the key: %w", err)
	}
	if err = s.connect(location, takeover); err == nil {
		err = s.migrate(ctx)
	}
	if s.define(); err == nil {
		err = s.checkKey(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the store: %w", err), s.Close())
	}
	return s, nil
}

// IsPostgres reports whether a location is a URL of PostgreSQL.
func IsPostgres(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}

const applicationName = "millrace serve"

func (s *Store) connect(location string, takeover time.Duration) (err error) {
	if !IsPostgres(location) {
		file := url.URL{Scheme: "file", OmitHost: true, Path: filepath.ToSlash(location), RawQuery: "_pragma=journal_mode(WAL)&_pragma=foreign_keys(1)&_pragma=secure_delete(fast)&_pragma=busy_timeout(10000)"}
		if s.db, err = sql.Open("sqlite", file.String()); err == nil {
			s.db.SetMaxOpenConns(1)
		}
		return err
	}
	config, err := pgx.ParseConfig(location)
	if err != nil {
		return err
	}
	// Updates compare before they replace, and a stricter level would only make them fail.
	config.RuntimeParams["default_transaction_isolation"], config.RuntimeParams["client_encoding"] = "read committed", "UTF8"
	// A server that falls silent loses its locks.
	config.RuntimeParams["idle_in_transaction_session_timeout"], config.RuntimeParams["application_name"] = fmt.Sprint(takeover.Milliseconds()), applicationName
	s.db, s.leaseDB, s.shared, s.takeover = stdlib.OpenDB(*config), stdlib.OpenDB(*config), true, takeover
	s.db.SetMaxOpenConns(10)
	s.db.SetMaxIdleConns(10)
	s.leaseDB.SetMaxOpenConns(1)
	return nil
}

func (s *Store) migrate(ctx context.Context) error {
	dialect := goose.DialectSQLite3
	if s.shared {
		dialect = goose.DialectPostgres
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it has only the lock
		// One server at a time migrates. An engine that cannot share a store holds this lock for as long as it serves.
		if _, err := tx.ExecContext(ctx, "SET LOCAL lock_timeout = '20s'; SELECT pg_advisory_xact_lock(hashtext('millrace serve ' || current_schema()))"); err != nil {
			return fmt.Errorf("a server of an earlier version, which cannot share it, may be using it: stop that first: %w", err)
		}
	}
	folder, _ := fs.Sub(migrations, "migrations") // the name is valid
	provider, err := goose.NewProvider(dialect, s.db, folder, goose.WithTableName("millrace_migrations"))
	if err != nil {
		return err
	}
	stored, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	} else if stored > known {
		return fmt.Errorf("it has version %d, and this engine knows only up to %d: run the newer engine that wrote it", stored, known)
	}
	_, err = provider.Up(ctx)
	return err
}

func (s *Store) define() {
	s.Tenants = table(s, "tenant", func(t *model.Tenant) index { return index{name: t.Name} })
	s.Users = table(s, "user", func(u *model.User) index { return index{name: u.Name} })
	s.Tokens = table(s, "token", func(*model.Token) index { return index{} })
	s.Sessions = table(s, "session", func(x *model.Session) index { return index{parent: x.User + x.Token} })
	s.Audit = table(s, "audit", func(*model.AuditEntry) index { return index{} })
	s.Datasources = table(s, "datasource", func(d *model.Datasource) index { return index{name: d.Name} })
	s.Plugins = table(s, "plugin", func(p *model.Plugin) index { return index{name: Numbered(p.Name, p.Version), state: p.Name} })
	s.Jobs = table(s, "job", func(j *model.Job) index {
		if j.NextRun != nil {
			return index{name: j.Name, state: Scheduled}
		}
		return index{name: j.Name}
	})
	s.Revisions = table(s, "revision", func(r *model.Revision) index { return index{name: Numbered(r.Job, r.Number), parent: r.Job} })
	s.Runs = table(s, "run", func(r *model.Run) index { return index{parent: r.Job, state: string(r.State)} })
	s.Details = table(s, "details", func(d *model.Details) index { return index{name: d.Run, parent: d.Run} })
	s.Webhooks = table(s, "webhook", func(w *model.Webhook) index { return index{name: w.Name} })
	s.Alerts = table(s, "alert", func(a *model.Alert) index { return index{parent: a.Webhook} })
	s.Launches = table(s, "launch", func(l *model.Launch) index {
		if l.Ended {
			return index{state: Ended}
		}
		return index{state: l.Run}
	})
}

// checkKey keeps a wrong key from showing only when some secret is needed.
func (s *Store) checkKey(ctx context.Context) error {
	const id = "key"
	var sealed []byte
	_, err := s.db.ExecContext(ctx, "INSERT INTO millrace_records (id, tenant, kind, state, bytes, body, secret) VALUES ($1, $2, $1, '', 0, '{}', $3) ON CONFLICT DO NOTHING",
		id, Root, s.box.Seal(nil, nil, nil, []byte(id)))
	if err == nil {
		err = s.db.QueryRowContext(ctx, "SELECT secret FROM millrace_records WHERE id = $1", id).Scan(&sealed)
	}
	if _, wrong := s.box.Open(nil, nil, sealed, []byte(id)); err == nil && wrong != nil {
		return errors.New("its secrets were encrypted with another key: every server of a store needs the secret.key that it was made with, so put a copy of that under --data, or name it with --key-file")
	}
	return err
}

// Ping fails if the database does not answer.
func (s *Store) Ping(ctx context.Context) error { return s.db.PingContext(ctx) }

// Bytes returns the size of all that a tenant has, but for its audit log, which it cannot delete.
func (s *Store) Bytes(ctx context.Context, tenant string) (n int64, err error) {
	err = s.in(ctx).QueryRowContext(ctx, "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM millrace_records WHERE tenant = $1 AND kind <> 'audit'", tenant).Scan(&n)
	return n, err
}

// Close ends the connections.
func (s *Store) Close() (err error) {
	if s.leaseDB != nil {
		err = s.leaseDB.Close()
	}
	if s.db != nil {
		err = errors.Join(err, s.db.Close())
	}
	return err
}

// ErrFull says that a tenant may store no more.
var ErrFull = errors.New("delete runs, jobs or plugins, or ask the operator for more")

// Room fails with [ErrFull] unless a tenant's quota has room for more bytes.
func (s *Store) Room(ctx context.Context, tenant string, more int) error {
	t, err := s.Tenants.Get(ctx, Root, tenant)
	if err != nil {
		return err
	}
	n, err := s.Bytes(ctx, tenant)
	if err == nil && n+int64(more) > t.Quota.StoredBytes {
		return fmt.Errorf("the quota of %s of stored bytes is used up: %w", humanize.IBytes(uint64(t.Quota.StoredBytes)), ErrFull)
	}
	return err
}
