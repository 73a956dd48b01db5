package postgres

import (
	"io"
	"net"
	"strings"
	"testing"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

func TestAServerThatStopsBetweenTwoAttemptsIsAnInterruption(t *testing.T) {
	for mode, passes := range map[string]bool{"prefer": true, "require": false} {
		t.Run(mode, func(t *testing.T) {
			// It declines TLS to the first attempt, and is gone for the second.
			listener := ct.Must(net.Listen("tcp", "127.0.0.1:0"))
			defer listener.Close()
			go func() {
				if conn, err := listener.Accept(); err == nil {
					defer conn.Close()
					_ = listener.Close()
					_, _ = io.ReadFull(conn, make([]byte, 8))
					_, _ = conn.Write([]byte("N"))
				}
			}()
			a := ct.Must(parseURL("postgres://me@"+listener.Addr().String()+"/db?sslmode="+mode, job.Endpoint{}))[0]
			_, err := new(server).open(t.Context(), a)
			ct.Mentions(t, err.Error(), "refused TLS")
			ct.Equal(t, "may pass: "+err.Error(), interrupted(err), passes)

			_, err = new(server).open(t.Context(), a)
			ct.Equal(t, "refusals named in: "+err.Error(), strings.Count(err.Error(), "dial error"), 1)
		})
	}
}
