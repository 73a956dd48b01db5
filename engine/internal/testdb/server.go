// Package testdb starts real database servers on loopback, for tests and benchmarks.
package testdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	driver "github.com/go-sql-driver/mysql"
)

// The account that every server has, with all rights.
const (
	User     = "sync"
	Password = "s3cret-Pw"
)

// Options shape a server.
type Options struct {
	// Zone is the TZ of its process, which is its SYSTEM time zone. The default is UTC.
	Zone string
	// Flags follow, and so override, ours.
	Flags []string
	// under is where its folder goes, if not among the temporary files.
	under string
}

// Server is a running server with a data folder of its own. Its server id is its port.
type Server struct {
	Flavor Flavor
	Port   int
	// Dir holds its data, and goes when it is closed.
	Dir string

	options Options
	program string
	process *exec.Cmd
	exited  chan struct{}
}

// Start makes a new server and waits until it answers.
func Start(flavor Flavor, options Options) (*Server, error) {
	program, err := flavor.program()
	if err != nil {
		return nil, err
	}
	s := &Server{Flavor: flavor, options: options, program: program}
	if s.Dir, err = os.MkdirTemp(options.under, "millrace-"+string(flavor)+"-"); err != nil {
		return nil, err
	}
	if err = s.initialise(); err == nil {
		s.Port, err = FreePort()
	}
	if err == nil {
		err = s.Launch()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", flavor, err), s.Close())
	}
	return s, nil
}

// FreePort returns a loopback port that nothing listens on. It leaves a connection there
// in TIME_WAIT, so that for a minute Linux gives the port only to one who asks for it by number.
func FreePort() (int, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer l.Close()
	dialled, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		return 0, err
	}
	defer dialled.Close()
	accepted, err := l.Accept()
	if err != nil {
		return 0, err
	}
	return l.Addr().(*net.TCPAddr).Port, accepted.Close()
}

func (s *Server) commonFlags() []string {
	flags := []string{"--no-defaults", "--datadir=" + filepath.Join(s.Dir, "data"), "--tmpdir=" + s.Dir}
	if me, err := user.Current(); err == nil && me.Uid == "0" {
		flags = append(flags, "--user=root")
	}
	return flags
}

func (s *Server) initialise() error {
	if s.Flavor == Postgres {
		return s.initialisePostgres()
	}
	template, err := s.template()
	if err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(s.Dir, "data"), os.DirFS(template)); err != nil {
		return err
	}
	account := fmt.Sprintf("SET sql_log_bin = 0;\nCREATE USER IF NOT EXISTS %[1]s@'%%' IDENTIFIED BY '%[2]s';\nGRANT ALL ON *.* TO %[1]s@'%%' WITH GRANT OPTION;\n", User, Password)
	return os.WriteFile(filepath.Join(s.Dir, "init.sql"), []byte(account), 0o600)
}

// Launch starts the process of a server that was killed, on the same data and port.
func (s *Server) Launch() error {
	log := filepath.Join(s.Dir, "error.log")
	flags := append(s.commonFlags(), "--bind-address=127.0.0.1", "--port="+strconv.Itoa(s.Port), "--skip-name-resolve",
		"--socket="+filepath.Join(s.Dir, "socket"), "--log-error="+log, "--init-file="+filepath.Join(s.Dir, "init.sql"), "--local-infile=1",
		"--server-id="+strconv.Itoa(s.Port))
	if s.Flavor == MySQL {
		flags = append(flags, "--mysqlx=OFF")
	}
	if s.Flavor == Postgres {
		flags = s.postgresFlags()
	}
	s.process = exec.Command(s.program, slices.Concat(flags, s.options.Flags)...)
	s.process.Env = append(os.Environ(), "TZ=UTC")
	if s.options.Zone != "" {
		s.process.Env = append(s.process.Env, "TZ="+s.options.Zone)
	}
	s.process.SysProcAttr = dieWithParent()
	if s.Flavor == Postgres {
		if err := unprivileged(s.process, s.Dir); err != nil {
			s.process = nil
			return err
		}
	}
	if err := s.process.Start(); err != nil {
		s.process = nil
		return err
	}
	process, exited := s.process, make(chan struct{})
	s.exited = exited
	go func() { _ = process.Wait(); close(exited) }()

	db := s.Open("")
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	for db.PingContext(ctx) != nil {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-exited:
		case <-ctx.Done():
		}
		text, _ := os.ReadFile(log)
		return fmt.Errorf("the server did not come up:\n%s", text)
	}
	return nil
}

// Kill ends the process at once, as a crash would.
func (s *Server) Kill() {
	if s.process != nil {
		signal := syscall.SIGKILL
		if s.Flavor == Postgres {
			signal = syscall.SIGQUIT // which ends its other processes too, and writes nothing
		}
		_ = s.process.Process.Signal(signal)
		<-s.exited
		s.process = nil
	}
}

// Close kills the server and removes its data.
func (s *Server) Close() error {
	s.Kill()
	return os.RemoveAll(s.Dir)
}

// Addr returns host:port.
func (s *Server) Addr() string { return "127.0.0.1:" + strconv.Itoa(s.Port) }

// URL returns the native URL of a database, with the account.
func (s *Server) URL(database string) string {
	scheme := "mysql"
	if s.Flavor == Postgres {
		scheme = "postgres"
	}
	return scheme + "://" + User + ":" + Password + "@" + s.Addr() + "/" + database
}

// Open returns a pool whose sessions are alike on every server: UTC, utf8mb4, a
// lenient sql_mode, and several statements at a time.
func (s *Server) Open(database string) *sql.DB {
	if s.Flavor == Postgres {
		return s.openPostgres(database)
	}
	c := driver.NewConfig()
	c.Net, c.Addr, c.User, c.Passwd, c.DBName = "tcp", s.Addr(), User, Password, database
	c.MultiStatements, c.Logger, c.MaxAllowedPacket = true, &driver.NopLogger{}, 1<<30
	c.Params = map[string]string{"time_zone": "'+00:00'", "sql_mode": "'NO_AUTO_VALUE_ON_ZERO'"}
	_ = c.Apply(driver.Charset("utf8mb4", ""), driver.TinyInt1IsBool(false))
	connector, _ := driver.NewConnector(c) // fails only for options that are not set here
	return sql.OpenDB(connector)
}
