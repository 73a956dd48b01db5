package sqlite

import (
	"path/filepath"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// newFile makes a database whose path needs escaping in a URI.
func newFile(t testing.TB, statements ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a 100% #1.db")
	ct.Equal(t, "set-up", connect(t, path, statements...).Close(), nil)
	return path
}

func connect(t testing.TB, path string, statements ...string) *conn {
	t.Helper()
	c, err := open(t.Context(), location{path: path, pragmas: []string{"PRAGMA synchronous = OFF"}}, create, statements)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func query(t testing.TB, path, query string) []string {
	t.Helper()
	c := connect(t, path)
	defer c.Close()
	return ct.Must(c.texts(t.Context(), query))
}

func at(path string, tables ...string) []job.Connection {
	return []job.Connection{{Endpoint: job.Endpoint{URLs: []string{"jdbc:sqlite:" + path + "?synchronous=OFF"}}, Tables: tables}}
}

func readerOf(path, table string) job.SQLReader {
	return job.SQLReader{Connections: at(path, table), Columns: []string{"*"}}
}

func writerOf(path, table string) job.SQLWriter {
	return job.SQLWriter{Connections: at(path, table), Columns: []string{"*"}}
}

func read(t testing.TB, r job.SQLReader, channels int) (ct.Result, error) {
	env, _ := ct.NewEnv(channels)
	source, err := NewSource(job.Reader{SQL: &r}, env)
	if err != nil {
		return ct.Result{}, err
	}
	return ct.Read(t.Context(), source, channels)
}

func write(t testing.TB, w job.SQLWriter, s *hostabi.Schema, rows ...ct.Row) (ct.Result, error) {
	env, _ := ct.NewEnv(1)
	target, err := NewTarget(job.Writer{SQL: &w}, env)
	if err != nil {
		return ct.Result{}, err
	}
	return ct.Write(t, target, 1, s, rows...)
}

func copyRows(t testing.TB, r job.SQLReader, w job.SQLWriter, channels int) ct.Result {
	env, _ := ct.NewEnv(channels)
	source, writer := ct.Must(NewSource(job.Reader{SQL: &r}, env)), job.Writer{Kind: job.KindSQLite, SQL: &w}
	source.Feeds(writer)
	return ct.Must(ct.Copy(t.Context(), source, ct.Must(NewTarget(writer, env)), channels))
}

func TestSuite(t *testing.T) { ct.RunDatabase(t, database()) }

func TestTokensAreReadBesideAWriterInWALMode(t *testing.T) {
	path, ctx := newFile(t, "PRAGMA journal_mode = WAL"), t.Context()
	attempt := func(n int64) *Target {
		return ct.As[*Target](t, database().Attempt(2, n).Target(t, at(path)[0].Endpoint, job.SQLWriter{}))
	}
	ct.OK(t, attempt(5).Claim(ctx, "job"))
	connect(t, path, "BEGIN EXCLUSIVE")
	ct.Equal(t, "generation", ct.Must(attempt(6).Generation(ctx, "job")), 2)
	ct.Mentions(t, attempt(4).Claim(ctx, "job"), connector.ErrFenced.Error())
	ct.OK(t, attempt(5).Claim(ctx, "job"))
}

func database() ct.Database {
	return ct.Database{
		Kind:      job.KindSQLite,
		NewSource: func(r job.Reader, env connector.Env) (connector.Source, error) { return NewSource(r, env) },
		NewTarget: func(w job.Writer, env connector.Env) (connector.Target, error) { return NewTarget(w, env) },
		New: func(t *testing.T, statements ...string) job.Endpoint {
			return at(newFile(t, statements...))[0].Endpoint
		},
		Types: map[hostabi.Type]string{
			hostabi.Bool: "BOOLEAN", hostabi.Int: "INTEGER", hostabi.Uint: "UNSIGNED BIG INT", hostabi.Float32: "FLOAT",
			hostabi.Float64: "REAL", hostabi.Decimal: "DECIMAL(65,30)", hostabi.String: "TEXT", hostabi.Bytes: "BLOB",
			hostabi.Date: "DATE", hostabi.Time: "TIME", hostabi.DateTime: "DATETIME", hostabi.Timestamp: "TIMESTAMP",
		},
		Exclusive: true,
		Modes:     []job.WriteMode{job.Replace, job.Update, job.Ignore},
		Limits: ct.Limits{
			Refused: map[hostabi.Type][]string{
				hostabi.Uint: {"18446744073709551615"}, hostabi.Float64: {"NaN"}, hostabi.Decimal: {ct.LongDecimal},
			},
			Rounded: map[hostabi.Type][]string{hostabi.Decimal: {ct.FineDecimal}},
		},
	}
}
