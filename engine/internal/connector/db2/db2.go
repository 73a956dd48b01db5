// Package db2 reads IBM DB2 through the database/sql driver go_ibm_db.
//
// That driver needs cgo and IBM's client, so only engine/_db2 links it. Left to
// itself it turns some values into NULL and cuts others short with no error, so
// much of this package selects columns in forms that it reads correctly.
package db2

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/sqlsource"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// DriverName is what go_ibm_db registers itself as.
const DriverName = "go_ibm_db"

// NewSource checks r's options, and that this build has the driver. It connects to nothing.
func NewSource(r job.Reader, env connector.Env) (*sqlsource.Source, error) {
	d := &dialect{log: env.Log}
	if r.SQL != nil {
		// A source with no tables only lists, for the one that follows it.
		d.fetchSize, d.quiet = r.SQL.FetchSize, len(r.SQL.Reads) == 0 && !slices.ContainsFunc(r.SQL.Connections, hasRows)
	}
	source, err := sqlsource.New(d, r, env)
	if err == nil && !slices.Contains(sql.Drivers(), DriverName) {
		return nil, missingDriver()
	}
	return source, err
}

func hasRows(c job.Connection) bool { return len(c.Tables)+len(c.Queries) > 0 }

func missingDriver() error {
	text := "this build of engine has no DB2 driver, which needs IBM's client library: unpack IBM's clidriver, " +
		"run `make db2 IBM_DB_HOME=/path/to/clidriver` in Millrace's source, and use bin/engine-db2 (see docs/db2.md)"
	if runtime.GOOS == "windows" {
		text += `. If this is engine-db2, it could not load db2cli64.dll: put clidriver\bin in PATH`
	}
	return errors.New(text)
}

type dialect struct {
	log       *slog.Logger
	fetchSize int
	quiet     bool
	warned    connector.Warnings
}

// Name implements [sqlsource.Dialect].
func (*dialect) Name() string { return "DB2" }

// warn says each thing once.
func (d *dialect) warn(message string) {
	if !d.quiet {
		d.warned.Warn(d.log, message)
	}
}

// server is a database that has answered.
type server struct {
	*dialect
	address, schema string
	// hasCatalog says that SYSCAT can be read, which only Db2 for Linux, UNIX and Windows has.
	hasCatalog bool
	// codePage is 0 if it is not known.
	codePage int64
}

func (v *server) unicode() bool { return v.codePage == 1208 }

// Meet implements [sqlsource.Dialect].
func (d *dialect) Meet(ctx context.Context, s *sqlsource.Session) (sqlsource.Server, error) {
	rows, err := s.Texts(ctx, "SELECT CURRENT SCHEMA FROM SYSIBM.SYSDUMMY1")
	if err != nil {
		return nil, fmt.Errorf("read the current schema: %w", err)
	}
	v := &server{dialect: d, address: s.Address.Name}
	for _, row := range rows {
		v.schema = unpadded(row[0])
	}
	rows, err = s.Texts(ctx, "SELECT CODEPAGE FROM SYSCAT.COLUMNS WHERE TABSCHEMA = 'SYSCAT' AND TABNAME = 'COLUMNS' AND COLNAME = 'COLNAME'")
	if err != nil && !s.Declined(err) {
		return nil, fmt.Errorf("read the database's code page: %w", err)
	}
	for _, row := range rows {
		v.hasCatalog, v.codePage = true, sqlsource.Integer(row[0])
	}
	return v, nil
}

// unpadded undoes the catalog's padding of short names.
func unpadded(name string) string { return strings.TrimRight(name, " ") }

// Identity implements [sqlsource.Catalog].
func (v *server) Identity() (server, schema string) { return "db2 " + v.address, v.schema }

// Syntax implements [sqlsource.Speaker].
func (*server) Syntax() sqlsource.Syntax {
	return sqlsource.Syntax{
		Count:  "SUM(CAST(1 AS BIGINT))", // COUNT overflows at 2^31 rows
		Random: "RAND()",
		Now:    map[hostabi.Type]string{hostabi.Date: "CURRENT DATE", hostabi.DateTime: "CURRENT TIMESTAMP"},
		Suffix: " FOR READ ONLY",
	}
}
