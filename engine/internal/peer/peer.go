// Package peer connects workers to each other, over mutual TLS.
//
// Within a site both ends show a certificate that they derive from the cluster's key, so that needs no set-up.
// Between sites each shows its site's certificate, and the caller proves that it has the key as well.
package peer

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// Card is what a worker tells the cluster of itself. Temporal stores it.
type Card struct {
	// ID is of the process, and Name is for people.
	ID, Name, Site, Version string
	// Private is its address for its own site, and Public, unless "", for others.
	Private, Public string
	Started         time.Time
	// Tasks counts its processes: of the runs that it owns, and of those that it helps.
	Tasks, MaxTasks               int
	RowsPerSecond, BytesPerSecond float64
	MemoryBytes                   int64
}

// Identity is all that a worker shows to others.
type Identity struct {
	Site, Version string
	// Secret comes from the cluster's key.
	Secret []byte
	// Bundle is a site's file from [MakeCertificates], or nil.
	Bundle []byte
}

// Refusal is the error of a peer that is there and will not talk. Trying again does not help.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

type greeting struct {
	Version string
	Proof   []byte
	Body    json.RawMessage
}

const (
	// greetingTime bounds all that comes before a connection is known to be a worker's.
	greetingTime    = 10 * time.Second
	longestGreeting = 64 << 20
)

// Dial sends body to a worker, and returns once that has agreed to it. Its error is a [Refusal], or wraps [wire.ErrLost].
func (id Identity) Dial(ctx context.Context, to Card, body any) (net.Conn, error) {
	address, config, err := to.Private, (*tls.Config)(nil), error(nil)
	if to.Site == id.Site {
		config, err = id.crewConfig()
	} else if config, err = id.siteConfig(); err == nil {
		if config.ServerName = siteName(to.Site); to.Public != "" {
			address = to.Public
		}
	}
	if err != nil {
		return nil, Refusal{err}
	}
	limited, cancel := context.WithTimeout(ctx, greetingTime)
	conn, err := (&tls.Dialer{Config: config}).DialContext(limited, "tcp", address)
	if cancel(); err == nil {
		if err = id.greet(ctx, conn.(*tls.Conn), body); err == nil {
			return conn, nil
		}
		_ = conn.Close() // nothing of ours is in it
	}
	alert, _ := errors.AsType[*net.OpError](err)
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified || alert != nil && alert.Op == "remote error" {
		return nil, Refusal{fmt.Errorf("%s at %s: %w; give each site's workers its file from one run of `engine certs`, as --certificate", to.Name, address, err)}
	}
	return nil, fmt.Errorf("%s at %s: %w (%v)", to.Name, address, wire.ErrLost, err) //nolint:errorlint // its cause must not steer a run
}

func (id Identity) greet(ctx context.Context, conn *tls.Conn, body any) error {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	text, err := json.Marshal(body)
	if err == nil {
		err = send(conn, greeting{id.Version, id.proof(conn), text})
	}
	var objection string
	if err == nil {
		// The worker may have modules to fetch first.
		_ = conn.SetReadDeadline(time.Now().Add(6 * greetingTime))
		err = receive(conn, &objection)
	}
	if err == nil && objection != "" {
		return errors.New(objection)
	}
	return errors.Join(err, conn.SetDeadline(time.Time{}))
}

// proof is good for one connection alone.
func (id Identity) proof(conn *tls.Conn) []byte {
	state := conn.ConnectionState()
	unique, _ := state.ExportKeyingMaterial("millrace peer", nil, 32) // TLS 1.3 always has it
	mac := hmac.New(sha256.New, id.Secret)
	mac.Write(unique)
	return mac.Sum(nil)
}

// Call is a worker's greeting, which [Call.Answer] must follow.
type Call struct {
	net.Conn
	// Far says that it has shown a site's certificate.
	Far  bool
	Body []byte
}

// Accept fails for whatever is not a worker of this cluster and release. The caller closes raw.
func (id Identity) Accept(ctx context.Context, raw net.Conn) (call Call, err error) {
	conn := tls.Server(raw, &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if call.Far = hello.ServerName != crewName; call.Far {
			return id.siteConfig()
		}
		return id.crewConfig()
	}})
	var g greeting
	if err = conn.SetDeadline(time.Now().Add(greetingTime)); err == nil {
		err = conn.HandshakeContext(ctx)
	}
	if err == nil {
		err = receive(conn, &g)
	}
	if call.Conn, call.Body = conn, g.Body; err != nil {
		return call, err
	} else if !hmac.Equal(g.Proof, id.proof(conn)) {
		err = errors.New("it has another cluster key")
	} else if g.Version != id.Version {
		err = fmt.Errorf("the two workers are of different releases, %.40s and %s", g.Version, id.Version)
	} else {
		return call, conn.SetDeadline(time.Time{})
	}
	return call, errors.Join(err, call.Answer(err))
}

// Answer agrees, for nil.
func (c Call) Answer(objection error) error {
	if objection != nil {
		return send(c, objection.Error())
	}
	return send(c, "")
}

func send(w io.Writer, v any) error {
	text, err := json.Marshal(v)
	if err == nil {
		_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	return err
}

// receive reads no further than one value.
func receive(r io.Reader, v any) error {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return err
	} else if size > longestGreeting {
		return errors.New("its greeting is too long")
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return err
	}
	return json.Unmarshal(text, v)
}
