package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.temporal.io/sdk/worker"

	"github.com/millrace-sync/millrace/engine/internal/keyfile"
	"github.com/millrace-sync/millrace/engine/internal/task"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

var record = flag.Bool("record", false, "add what this build stores to testdata")

const testKey = "testdata/test.key"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Histories are only ever added. After a change to a workflow, e2e's TestHistories does so with -keep-histories.
func TestEveryKeptHistoryReplays(t *testing.T) {
	replayer := must(worker.NewWorkflowReplayerWithOptions(worker.WorkflowReplayerOptions{DataConverter: newKey(must(keyfile.Read(testKey))).converter()}))
	register(replayer)
	paths := must(filepath.Glob("testdata/histories/*.json"))
	if len(paths) < 5 {
		t.Fatalf("there are only %d histories", len(paths))
	}
	for _, path := range paths {
		if err := replayer.ReplayWorkflowHistoryFromJSONFile(sdkLog{slog.New(slog.DiscardHandler)}, path); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

// members lists the path and kind of each value that JSON would store of a type.
func members(t reflect.Type, path string, within []reflect.Type) (all []string) {
	switch {
	case slices.Contains(within, t):
	case t == reflect.TypeFor[time.Time]():
		return []string{path + " time"}
	case t.Kind() == reflect.Pointer:
		return members(t.Elem(), path, within)
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map || t.Kind() == reflect.Array:
		return members(t.Elem(), path+"[]", within)
	case t.Kind() != reflect.Struct:
		return []string{path + " " + t.Kind().String()}
	default:
		for f := range t.Fields() {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if name == "" && !f.Anonymous {
				name = f.Name
			}
			// A Post passes only between processes of one release.
			if f.IsExported() && name != "-" && name != "Post" {
				all = append(all, members(f.Type, strings.TrimSuffix(path+"."+name, "."), append(within, t))...)
			}
		}
	}
	return all
}

// A run that an earlier release has started is read by its members' names. One that is renamed would be dropped, or stop the run.
func TestStoredMembersKeepTheirNames(t *testing.T) {
	const path = "testdata/members.txt"
	var now []string
	for _, v := range []any{order{}, outcome{}, pulse{}, piece{}, Worker{}.Card, task.Request{}, task.Event{}, task.Control{}.Rates} {
		now = append(now, members(reflect.TypeOf(v), reflect.TypeOf(v).String(), nil)...)
	}
	text, _ := os.ReadFile(path)
	stored := strings.Split(strings.TrimSpace(string(text)), "\n")
	if *record {
		stored = slices.Compact(slices.Sorted(slices.Values(append(slices.DeleteFunc(stored, func(s string) bool { return s == "" }), now...))))
		must(0, os.WriteFile(path, []byte(strings.Join(stored, "\n")+"\n"), 0o644))
	}
	for _, member := range stored {
		if !slices.Contains(now, member) {
			t.Errorf("%q is gone", member)
		}
	}
	for _, member := range now {
		if !slices.Contains(stored, member) {
			t.Errorf("%q is new: run this test with -record", member)
		}
	}
}

func TestALaterRequestIsRefused(t *testing.T) {
	var r task.Request
	if err := decodeRequest([]byte(`{"Spec": {"Copies": [{"Unheard": true}]}}`), &r); err == nil || !strings.Contains(err.Error(), "upgrade the workers") {
		t.Fatal(err)
	}
}

// Two writers take turns across volumes, with lines of every size, and a reader keeps up with them.
func TestATapeKeepsEachWritersLines(t *testing.T) {
	c := dialTest(t)
	writers, reader := []*tapeWriter{c.writeTape("t"), c.writeTape("t")}, c.readTape("t")
	want, got := map[string][]byte{}, map[string][]byte{}
	read := func(r *tapeReader) {
		must(0, r.lines(t.Context(), func(p piece, line []byte) error {
			if !json.Valid(line) {
				t.Fatalf("a line of %d bytes is torn", len(line))
			}
			got[p.Writer] = append(got[p.Writer], line...)
			return nil
		}))
	}
	for n := range 24 {
		w, line := writers[n%3%2], fmt.Appendf(nil, "%q\n%d\n", strings.Repeat("x", n%4*pieceBytes/2), n)
		if n%5 == 4 {
			w.events = volumeEvents
		}
		want[w.name] = append(want[w.name], line...)
		must(0, w.write(t.Context(), line))
		if n == 10 { // as when the answer to its last piece was lost
			w.next--
			must(0, w.write(t.Context(), []byte("torn")))
		}
		if n%7 < 4 {
			read(reader)
		}
	}
	same := func(when string) {
		for name := range want {
			if !bytes.Equal(got[name], want[name]) {
				t.Errorf("%s, %d bytes of %d are read", when, len(got[name]), len(want[name]))
			}
		}
		clear(got)
	}
	read(reader)
	same("while it is written")
	must(0, c.closeTape(t.Context(), "t"))
	read(c.readTape("t"))
	same("once it is closed")
	if err := writers[0].write(t.Context(), []byte("1\n")); reader.volume < 4 || !errors.Is(err, errTapeClosed) {
		t.Errorf("it has %d volumes, and a late write gives %v", reader.volume+1, err)
	}
}

func TestAnAttemptThatWakesClearsNoDirtyRows(t *testing.T) {
	c := dialTest(t)
	o := order{Shelf: "woken"}
	for _, said := range []struct {
		attempt int32
		event   task.Event
	}{{1, task.Event{Dirty: []byte("a")}}, {3, task.Event{Clear: true}}, {3, task.Event{Dirty: []byte("b")}}, {2, task.Event{Clear: true}}, {2, task.Event{Dirty: []byte("c")}}} {
		w := c.writeTape(o.tape(mailTape))
		w.rank = said.attempt
		must(0, w.write(t.Context(), append(must(json.Marshal(said.event)), '\n')))
	}
	var file []byte
	must(0, (&Run{client: c, order: o, Name: "woken"}).Watch(t.Context(), 0, func(e task.Event) error {
		if file = append(file, e.Dirty...); e.Clear {
			file = nil
		}
		return nil
	}))
	if string(file) != "bc" {
		t.Errorf("the dirty file has %q", file)
	}
}

func dialTest(t *testing.T) *Client {
	server := must(testdb.StartTemporal())
	t.Cleanup(func() { _ = server.Close() })
	c := must(Dial(t.Context(), Config{Address: server.Addr(), KeyFile: testKey}, slog.New(slog.DiscardHandler)))
	t.Cleanup(c.Close)
	return c
}
