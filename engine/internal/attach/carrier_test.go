//go:build unix

package attach

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/job"
)

// rig is a carrier between the folders from and to of dir.
type rig struct {
	*Carrier
	t      *testing.T
	dir    string
	counts Counts
}

func newRig(t *testing.T, options job.FileTransfer) *rig {
	r := &rig{t: t, dir: t.TempDir()}
	options.From, options.To, options.Threads = r.at("from"), r.at("to"), 3
	r.must(os.Mkdir(options.From, 0o700))
	var mu sync.Mutex
	all, err := Open(t.Context(), job.Copy{Tables: []job.TableRule{{}, {Files: &job.Files{FileTransfer: options}}}}, nil, "test", slog.New(slog.DiscardHandler), func(more Counts) {
		mu.Lock()
		defer mu.Unlock()
		r.counts = r.counts.Plus(more)
	})
	r.must(err)
	t.Cleanup(all.Close)
	r.Carrier = all[options]
	return r
}

func (r *rig) at(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) must(errs ...error) {
	r.t.Helper()
	if err := cmp.Or(errs...); err != nil {
		r.t.Fatal(err)
	}
}

func year(n int) time.Time { return time.Date(n, 1, 1, 0, 0, 0, 123456000, time.UTC) }

func (r *rig) write(name, text string, modified time.Time) {
	r.t.Helper()
	r.must(os.MkdirAll(filepath.Dir(r.at(name)), 0o700), os.WriteFile(r.at(name), []byte(text), 0o640), os.Chtimes(r.at(name), modified, modified))
}

// has expects a file's text, where "" is no file.
func (r *rig) has(name, want string) {
	r.t.Helper()
	if text, err := os.ReadFile(r.at(name)); string(text) != want || want == "" && err == nil {
		r.t.Errorf("%s has %.40q (%v), want %.40q", name, text, err, want)
	}
}

func (r *rig) carries(want Counts, paths ...string) Faults {
	r.t.Helper()
	r.counts = Counts{}
	faults, err := r.Carry(r.t.Context(), paths)
	if r.must(err); r.counts != want {
		r.t.Errorf("counts %+v, want %+v; faults %v", r.counts, want, faults)
	}
	return faults
}

func (r *rig) staged() int {
	entries, _ := os.ReadDir(r.at("to/" + staging))
	return len(entries)
}

func TestAFileArrivesWithItsTimeAndModeAndIsThenSkipped(t *testing.T) {
	r, large := newRig(t, job.FileTransfer{}), strings.Repeat("x", stretch+1)
	r.write("from/a/b/c", large, year(2020))
	r.write("from/empty", "", year(2020))
	r.must(os.Symlink("a/b/c", r.at("from/link")))
	r.carries(Counts{Copied: 3, Bytes: 2 * (stretch + 1)}, "a/b/c", "empty", "link", "a/b/c")
	r.has("to/a/b/c", large)
	if stat, err := os.Lstat(r.at("to/link")); err != nil || stat.Mode() != 0o640 || !stat.ModTime().Equal(year(2020)) {
		t.Errorf("the link became %+v, %v", stat, err)
	}
	r.carries(Counts{Unchanged: 2}, "a/b/c", "empty")
}

func TestWhichFilesAreReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		options job.FileTransfer
		there   string
		year    int
		want    Counts
	}{
		"older":        {there: "old", year: 2019, want: Counts{Copied: 1, Bytes: 3}},
		"another size": {there: "o", year: 2020, want: Counts{Copied: 1, Bytes: 3}},
		"alike":        {there: "old", year: 2020, want: Counts{Unchanged: 1}},
		"newer":        {there: "o", year: 2021, want: Counts{Newer: 1}},
		"alike, sent":  {job.FileTransfer{CopyUnchanged: true}, "old", 2020, Counts{Copied: 1, Bytes: 3}},
		"newer, kept":  {job.FileTransfer{CopyUnchanged: true}, "old", 2021, Counts{Newer: 1}},
		"newer, sent":  {job.FileTransfer{ReplaceNewer: true}, "old", 2021, Counts{Copied: 1, Bytes: 3}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.options)
			r.write("from/a", "new", year(2020))
			r.write("to/a", c.there, year(c.year))
			r.carries(c.want, "a")
			r.has("to/a", []string{c.there, "new"}[c.want.Copied])
		})
	}
}

func TestNoPathOrLinkLeadsOutside(t *testing.T) {
	r := newRig(t, job.FileTransfer{SkipMissing: true, OnDelete: job.RemoveFiles})
	r.write("outside/a", "private", year(2000))
	for _, name := range []string{"out/a", "out/new/a", "last", "taken", "flat/a"} {
		r.write("from/"+name, "x", year(2020))
	}
	r.write("to/flat", "x", year(2020))
	r.must(os.Symlink("../outside/a", r.at("from/up")), os.Symlink(r.at("outside"), r.at("from/absolute")), os.Symlink("loop", r.at("from/loop")),
		os.Symlink("../outside", r.at("to/out")), os.Symlink("../outside/a", r.at("to/last")), os.Mkdir(r.at("to/taken"), 0o700), syscall.Mkfifo(r.at("from/pipe"), 0o600))
	for name, want := range map[string]string{
		"up": "outside the source", "absolute/a": "outside the source", "../outside/a": `has ".."`, "loop": "cannot be a file in the source",
		"pipe": "no regular file in the source", "out": "no regular file in the source", strings.Repeat("n", 300): "cannot be a file in the source",
		"out/a": "outside the target", "out/new/a": "outside the target", "last": "outside the target",
		"taken": "no regular file in the target", "flat/a": "cannot be a file in the target",
	} {
		if fault := r.carries(Counts{}, name)[name]; fault == nil || fault.Missing || !strings.Contains(fault.Error(), want) {
			t.Errorf("%s: %v, want %s", name, fault, want)
		}
		r.Release(t.Context(), []string{name})
	}
	r.has("outside/a", "private")
	if entries, _ := os.ReadDir(r.at("outside")); len(entries) != 1 || r.staged() != 0 {
		t.Errorf("outside has %v, and %d copies are unfinished", entries, r.staged())
	}
}

func TestAMissingFileIsAFaultOrIsCounted(t *testing.T) {
	faults := newRig(t, job.FileTransfer{}).carries(Counts{}, "a", "/b")
	if one, both := faults.Of([]string{"a"}), faults.Of([]string{"a", "/b"}); one == nil || !one.Missing || both.Missing {
		t.Errorf("faults %v and %v", one, both)
	}
	if faults := newRig(t, job.FileTransfer{SkipMissing: true}).carries(Counts{Missing: 1}, "a"); len(faults) > 0 {
		t.Errorf("faults %v", faults)
	}
}

// meanwhile is an empty reader that does something when it is read.
type meanwhile func()

func (m meanwhile) Read([]byte) (int, error) { m(); return 0, io.EOF }

func TestAFileIsPutWholeOrNotAtAll(t *testing.T) {
	r, info, broken := newRig(t, job.FileTransfer{}), Info{Size: 3, Modified: year(2020), Mode: 0o600}, errors.New("broken")
	r.write("to/a", "old", year(2019))
	if _, err := r.target.Put(t.Context(), "a", info, Policy{}, io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(broken))); !errors.Is(err, broken) {
		t.Errorf("a broken reader gives %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := r.target.Put(ended, "a", info, Policy{}, strings.NewReader("new")); !errors.Is(err, context.Canceled) {
		t.Errorf("an ended context gives %v", err)
	}
	verdict, err := r.target.Put(t.Context(), "a", info, Policy{}, io.MultiReader(strings.NewReader("new"), meanwhile(func() {
		r.has("to/a", "old")
		r.write("to/a", "newest", year(2021))
	})))
	if r.has("to/a", "newest"); err != nil || verdict != Newer || r.staged() != 0 {
		t.Errorf("verdict %v, %v, with %d copies unfinished", verdict, err, r.staged())
	}
}

func TestAFileThatChangesIsNotReadToItsEnd(t *testing.T) {
	for _, text := range []string{"a", "new", "longer"} {
		r := newRig(t, job.FileTransfer{})
		r.write("from/a", "old", year(2019))
		info, err := r.source.Stat("a")
		r.must(err)
		content, err := r.source.Open("a", info)
		r.must(err)
		r.write("from/a", text, year(2020))
		if _, err := io.ReadAll(content); !errors.Is(err, ErrAgain) {
			t.Errorf("after %q was written: %v", text, err)
		}
		r.must(content.Close())
	}
}

func TestOpeningSweepsItsOwnLeftoversAndAbandonedOnes(t *testing.T) {
	r := newRig(t, job.FileTransfer{})
	own, others, old := "to/"+staging+"/"+r.target.prefix+"x", "to/"+staging+"/other-x", "to/"+staging+"/other-y"
	r.write(own, "half", time.Now())
	r.write(others, "half", time.Now())
	r.write(old, "half", year(2020))
	again, err := OpenTarget(r.at("to"), "test")
	r.must(err)
	r.must(again.Close())
	r.has(own, "")
	r.has(others, "half")
	r.has(old, "")
}

func TestRelease(t *testing.T) {
	for choice, want := range map[job.OnDelete][2]string{job.KeepFiles: {"x", "x"}, job.MirrorFiles: {"x", ""}, job.RemoveFiles: {"", ""}} {
		r := newRig(t, job.FileTransfer{OnDelete: choice})
		for _, name := range []string{"from/both", "to/both", "to/gone"} {
			r.write(name, "x", year(2020))
		}
		r.Release(t.Context(), []string{"both", "gone", "never"})
		r.has("to/both", want[0])
		r.has("to/gone", want[1])
		if removed := int64(2 - len(want[0]+want[1])); r.counts != (Counts{Removed: removed}) {
			t.Errorf("%s: counts %+v", choice, r.counts)
		}
	}
}

func TestCheckRefusesFoldersThatCannotServe(t *testing.T) {
	r := newRig(t, job.FileTransfer{})
	r.write("file", "x", year(2020))
	r.must(os.Symlink("from", r.at("alias")))
	for pair, want := range map[[2]string]string{{"none", "to"}: "files.from", {"from", "file"}: "is no folder", {"from", "alias"}: "same folder"} {
		err := Check(t.Context(), job.Copy{Tables: []job.TableRule{{Files: &job.Files{FileTransfer: job.FileTransfer{From: r.at(pair[0]), To: r.at(pair[1])}}}}}, nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: %v", pair, err)
		}
	}
}
