// Package kinds is the table of the connectors in this build.
package kinds

import (
	"fmt"
	"maps"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/datafile"
	"github.com/millrace-sync/millrace/engine/internal/connector/db2"
	"github.com/millrace-sync/millrace/engine/internal/connector/file"
	"github.com/millrace-sync/millrace/engine/internal/connector/mysql"
	"github.com/millrace-sync/millrace/engine/internal/connector/oracle"
	"github.com/millrace-sync/millrace/engine/internal/connector/postgres"
	"github.com/millrace-sync/millrace/engine/internal/connector/sqlite"
	"github.com/millrace-sync/millrace/engine/internal/connector/stdout"
	"github.com/millrace-sync/millrace/engine/internal/connector/stream"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

func table() map[string]kind {
	return map[string]kind{
		job.KindMySQL:    of(mysql.NewSource, mysql.NewTarget),
		job.KindSQLite:   of(sqlite.NewSource, sqlite.NewTarget),
		job.KindDB2:      {source: func(r job.Reader, env connector.Env) (connector.Source, error) { return db2.NewSource(r, env) }},
		job.KindDataFile: of(datafile.NewSource, datafile.NewTarget),
		job.KindPostgres: of(postgres.NewSource, postgres.NewTarget),
		job.KindFile:     of(file.NewSource, file.NewTarget),
		job.KindStream:   of(stream.NewSource, stream.NewTarget),
		job.KindOracle:   of(oracle.NewSource, oracle.NewTarget),
		job.KindStdout:   {target: func(w job.Writer, env connector.Env) (connector.Target, error) { return stdout.NewTarget(w, env) }},
	}
}

type kind struct {
	// source is nil for a kind that only writes, and target for one that only reads.
	source func(job.Reader, connector.Env) (connector.Source, error)
	target func(job.Writer, connector.Env) (connector.Target, error)
}

func of[S connector.Source, T connector.Target](source func(job.Reader, connector.Env) (S, error), target func(job.Writer, connector.Env) (T, error)) kind {
	return kind{
		source: func(r job.Reader, env connector.Env) (connector.Source, error) { return source(r, env) },
		target: func(w job.Writer, env connector.Env) (connector.Target, error) { return target(w, env) },
	}
}

// Readers lists the kinds that can read.
func Readers() []string {
	kinds := table()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(kinds)), func(name string) bool { return kinds[name].source == nil })
}

// Writers lists the kinds that can write.
func Writers() []string {
	kinds := table()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(kinds)), func(name string) bool { return kinds[name].target == nil })
}

// Owns has a value of each type that a [connector.Definition.Own] may be of.
func Owns() []any { return []any{postgres.Own()} }

func far(r job.Reader, env connector.Env) bool { return env.Sites != nil && env.Sites.Far(r.Site()) }

// NewSource returns the source for r, which has not connected yet.
func NewSource(r job.Reader, env connector.Env) (connector.Source, error) {
	k := table()[r.Kind]
	if k.source == nil {
		return nil, fmt.Errorf("there is no %s reader; this build has %v", r.Kind, Readers())
	} else if far(r, env) {
		return env.Sites.Source(r, env)
	}
	return k.source(r, env)
}

// NewTarget returns the target for w, which has not connected yet.
func NewTarget(w job.Writer, env connector.Env) (connector.Target, error) {
	k := table()[w.Kind]
	if k.target == nil {
		return nil, fmt.Errorf("there is no %s writer; this build has %v", w.Kind, Writers())
	}
	return k.target(w, env)
}

// NewLog returns the changes of r's source, which has not connected yet.
func NewLog(r job.Reader, env connector.Env) (connector.Log, error) {
	if r.Kind != job.KindMySQL {
		return nil, fmt.Errorf("the changes of a %s source cannot be followed, only those of MySQL and MariaDB", r.Kind)
	} else if far(r, env) {
		return env.Sites.Log(r, env)
	}
	l, err := mysql.NewLog(r, env)
	if err != nil {
		return nil, err
	}
	return l, nil
}
