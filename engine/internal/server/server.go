// Package server is `engine serve`: the API, and what stands behind it.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/millrace-sync/millrace/engine/internal/cluster"
	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/keyfile"
	"github.com/millrace-sync/millrace/engine/internal/server/alert"
	"github.com/millrace-sync/millrace/engine/internal/server/api"
	"github.com/millrace-sync/millrace/engine/internal/server/dispatch"
	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

// Config is the flags of `engine serve`.
type Config struct {
	Data, Listen string
	// Store is a URL of PostgreSQL, or "" for SQLite under Data.
	Store string
	// KeyFile is "" for one under Data.
	KeyFile         string
	TLSCert, TLSKey string
	Allow           []string
	MaxRuns         int
	// Takeover is how long the other servers of a PostgreSQL store wait for this one if it falls silent.
	Takeover time.Duration
	// Cluster is nil if the server runs its jobs itself.
	Cluster    *cluster.Config
	ResetAdmin bool
	// CacheDir keeps compiled plugins, and is "" for a folder under Data.
	CacheDir string
	Version  string
	Log      *slog.Logger
}

// Server is listening.
type Server struct {
	URL string
	// First is nil unless an administrator has just been made.
	First *api.Credential

	log      *slog.Logger
	lock     *flock.Flock
	listener net.Listener
	store    *store.Store
	cluster  *dispatch.Cluster
	watcher  alert.Watcher
	http     http.Server
}

// Open prepares all that can fail. The caller then calls Serve.
func Open(ctx context.Context, c Config) (s *Server, err error) {
	s = &Server{log: c.Log}
	if err = s.open(ctx, c); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *Server) open(ctx context.Context, c Config) (err error) {
	if _, err := confine.ParseRules(c.Allow); err != nil {
		return fmt.Errorf("--allow: %w", err)
	} else if c.Store != "" && !store.IsPostgres(c.Store) {
		return errors.New("--store takes a URL such as postgres://user@host/millrace; leave it out for SQLite under --data")
	}
	if c.Data, err = filepath.Abs(c.Data); err != nil {
		return err
	}
	loader := &load.Loader{Scratch: filepath.Join(c.Data, "scratch"), CacheDir: cmp.Or(c.CacheDir, filepath.Join(c.Data, "cache")), Allow: c.Allow}
	if err := s.claim(c.Data, loader.Scratch); err != nil {
		return err
	} else if err := s.listen(c); err != nil {
		return err
	}
	key, err := keyfile.ReadOrMake(cmp.Or(c.KeyFile, filepath.Join(c.Data, "secret.key")))
	if err != nil {
		return fmt.Errorf("the key: %w", err)
	}
	if s.store, err = store.Open(ctx, cmp.Or(c.Store, filepath.Join(c.Data, "millrace.db")), key, c.Takeover); err != nil {
		return err
	}
	loader.Store, s.watcher = s.store, alert.Watcher{Loader: loader, Log: c.Log}
	holder, err := identity(c.Data)
	if err != nil {
		return fmt.Errorf("--data: %w", err)
	}
	if c.Cluster != nil {
		if s.cluster, err = dispatch.Dial(ctx, *c.Cluster, c.Log); err != nil {
			return err
		}
	}
	s.watcher.Dispatcher = dispatch.New(dispatch.Config{Loader: loader, Log: c.Log, Holder: holder, MaxRuns: c.MaxRuns, Cluster: s.cluster})
	routes := api.New(s.watcher, c.Version)
	s.http = http.Server{
		Handler: routes, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 10 * time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(c.Log.Handler(), slog.LevelDebug),
	}
	s.First, err = routes.Bootstrap(ctx, c.ResetAdmin)
	return err
}

// claim keeps a second server out of the folder.
func (s *Server) claim(data, scratch string) error {
	if err := os.MkdirAll(data, 0o700); err != nil {
		return fmt.Errorf("--data: %w", err)
	}
	s.lock = flock.New(filepath.Join(data, "lock"))
	if ours, err := s.lock.TryLock(); err != nil {
		return fmt.Errorf("--data: %w", err)
	} else if !ours {
		return fmt.Errorf("another server is using %s: stop it, or give this one its own --data", data)
	}
	return errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o700))
}

// identity lets a server that starts again lead at once, since the lock on its folder shows that the last one there has ended.
// The place is part of it in case the folder is copied, and the file in case two machines have one name.
func identity(data string) (string, error) {
	id, err := keyfile.ReadOrMake(filepath.Join(data, "server.id"))
	host, _ := os.Hostname() // the rest will do
	return fmt.Sprintf("%s:%s:%x", host, data, id), err
}

func (s *Server) listen(c Config) (err error) {
	if s.listener, err = net.Listen("tcp", c.Listen); err != nil {
		return fmt.Errorf("--listen takes a free address, such as 127.0.0.1:7420: %w", err)
	}
	address := s.listener.Addr().(*net.TCPAddr)
	if s.URL = "http://" + address.String(); c.TLSCert == "" && c.TLSKey == "" {
		if !address.IP.IsLoopback() {
			s.log.Warn("other machines can reach this address, and passwords would travel in the clear: pass --tls-cert and --tls-key, unless a proxy in front has TLS")
		}
		return nil
	}
	pair, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
	if err != nil {
		return fmt.Errorf("--tls-cert and --tls-key each take a PEM file: %w", err)
	}
	s.URL, s.listener = "https://"+address.String(), tls.NewListener(s.listener, &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12})
	return nil
}

// Serve works until ctx ends, and then leaves each run where the next server can go on with it.
func (s *Server) Serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var working sync.WaitGroup
	working.Go(func() { s.watcher.Dispatcher.Run(ctx, s.watcher.Run) })
	working.Go(func() { s.tidy(ctx) })
	working.Go(func() {
		<-ctx.Done()
		patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if s.http.Shutdown(patience) != nil {
			_ = s.http.Close() // only its listener's error, and that is closed
		}
	})
	err := s.http.Serve(s.listener)
	if stop(); errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	working.Wait()
	s.listener = nil
	return errors.Join(err, s.close())
}

const keptAudit = 366 * 24 * time.Hour

func (s *Server) tidy(ctx context.Context) {
	for ctx.Err() == nil {
		err := errors.Join(s.store.Audit.Expire(ctx, time.Now().Add(-keptAudit)), s.store.Sessions.Expire(ctx, time.Now().Add(-api.SessionTime)))
		if err != nil && ctx.Err() == nil {
			s.log.Error("remove old records: " + err.Error())
		}
		select {
		case <-time.After(time.Hour):
		case <-ctx.Done():
		}
	}
}

func (s *Server) close() (err error) {
	if s.listener != nil {
		err = s.listener.Close()
	}
	if s.cluster != nil {
		s.cluster.Close()
	}
	if s.store != nil {
		err = errors.Join(err, s.store.Close())
	}
	if s.lock != nil {
		err = errors.Join(err, s.lock.Close())
	}
	return err
}
