package peer

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/wire"
)

func bundles(t *testing.T, life time.Duration, sites ...string) (all [][]byte) {
	paths, err := MakeCertificates(t.TempDir(), sites, life)
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		all = append(all, text)
	}
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// meet returns the errors of a caller and of the worker that it takes for one of the site east.
func meet(t *testing.T, caller, worker Identity) (dialled, accepted error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	done := make(chan error, 1)
	go func() {
		raw, err := listener.Accept()
		if err == nil {
			defer raw.Close()
			var call Call
			if call, err = worker.Accept(t.Context(), raw); err == nil {
				err = call.Answer(nil)
			}
		}
		done <- err
	}()
	conn, dialled := caller.Dial(t.Context(), Card{Name: "w", Site: "east", Private: listener.Addr().String()}, "hello")
	if dialled == nil {
		defer conn.Close()
	}
	_ = listener.Close()
	return dialled, <-done
}

func TestOnlyWorkersOfTheClusterMeet(t *testing.T) {
	ours, foreign, expired := bundles(t, time.Hour, "east", "west"), bundles(t, time.Hour, "east", "west"), bundles(t, -time.Minute, "east", "west")
	id := func(site, secret string, bundle []byte) Identity {
		return Identity{Site: site, Version: "1", Secret: []byte(secret), Bundle: bundle}
	}
	east := id("east", "key", ours[0])
	// It trusts our authority, so that only the worker's own check stands in its way.
	forged := append(foreign[1][:len(foreign[1]):len(foreign[1])], ours[0]...)
	for name, c := range map[string]struct {
		caller, worker Identity
		says           string
	}{
		"one site, by the key alone": {id("east", "key", nil), id("east", "key", nil), ""},
		"two sites":                  {id("west", "key", ours[1]), east, ""},
		"another key at one site":    {id("east", "other", nil), east, "certificate"},
		"another key at two":         {id("west", "other", ours[1]), east, "another cluster key"},
		"no certificate to show":     {id("west", "key", nil), east, "engine certs"},
		"a worker with none":         {id("west", "key", ours[1]), id("east", "key", nil), "engine certs"},
		"another authority's":        {id("west", "key", forged), east, "engine certs"},
		"a worker of another site":   {id("west", "key", ours[1]), id("east", "key", ours[1]), "east.site.millrace"},
		"expired":                    {id("west", "key", expired[1]), id("east", "key", expired[0]), "expired"},
		"another release":            {Identity{Site: "east", Version: "2", Secret: []byte("key")}, east, "different releases"},
	} {
		dialled, accepted := meet(t, c.caller, c.worker)
		if c.says == "" && (dialled != nil || accepted != nil) || c.says != "" && (dialled == nil || accepted == nil || !strings.Contains(dialled.Error(), c.says)) {
			t.Errorf("%s: the caller has %v, and the worker %v", name, dialled, accepted)
		}
		if dialled != nil && errors.As(dialled, new(Refusal)) == errors.Is(dialled, wire.ErrLost) {
			t.Errorf("%s: %v is not one of a refusal and a loss", name, dialled)
		}
	}
}
