package link

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

const (
	askStat = call[[]string, []sighting]("link.stat")
	askFile = call[excerpt, none]("link.file")

	// namesAtOnce bounds one question about files.
	namesAtOnce = 8192
	// A file waits this long for a link that is cut, and then leaves it to its run to wait, and to start the file again.
	filePatience = 10 * time.Second
	filePause    = 100 * time.Millisecond
)

// mishap is an error of a folder on its way.
type mishap struct {
	Fault *attach.Fault
	Again bool
	Other *wire.Error
}

func mishapOf(err error) mishap {
	if fault, ok := errors.AsType[*attach.Fault](err); ok {
		return mishap{Fault: fault}
	}
	return mishap{Again: errors.Is(err, attach.ErrAgain), Other: wire.Pack(err)}
}

// of returns the error, as one about the path that was asked for.
func (m mishap) of(name string) error {
	switch {
	case m.Fault != nil:
		return &attach.Fault{Path: name, Reason: m.Fault.Reason, Missing: m.Fault.Missing}
	case m.Again:
		return attach.ErrAgain
	default:
		return m.Other.Err()
	}
}

type sighting struct {
	Info attach.Info
	mishap
}

// excerpt asks for one version of a file, from an offset on. Each message of the answer is a flag and
// then bytes or, for the last, a [mishap].
type excerpt struct {
	Name   string
	Info   attach.Info
	Offset int64
}

// folder stands in for an [attach.Source].
type folder struct{ *remote }

// Folder implements [attach.FarFolders].
func (s *Sites) Folder(site, path string) attach.FarFolder {
	return folder{s.remote(site, s.log, func() *recipe { return &recipe{Folder: path} })}
}

// Check implements [attach.FarFolder].
func (f folder) Check(ctx context.Context) error {
	_, err := askStat.ask(ctx, f.remote, nil)
	return err
}

// Stat implements [attach.FarFolder].
func (f folder) Stat(ctx context.Context, names []string) (map[string]attach.Sighting, error) {
	all := make(map[string]attach.Sighting, len(names))
	for some := range slices.Chunk(names, namesAtOnce) {
		seen, err := askStat.ask(ctx, f.remote, some)
		if err != nil {
			return nil, err
		} else if len(seen) != len(some) {
			return nil, broken(ctx, f.site, errMalformed)
		}
		for i, name := range some {
			info := seen[i].Info
			info.Mode = info.Mode.Perm()
			all[name] = attach.Sighting{Info: info, Err: seen[i].of(name)}
		}
	}
	return all, nil
}

// Open implements [attach.FarFolder].
func (f folder) Open(ctx context.Context, name string, info attach.Info) io.ReadCloser {
	return &file{folder: f, ctx: ctx, excerpt: excerpt{Name: name, Info: info}}
}

// file goes on after a cut from where it was, provided that the far one is still the same version.
type file struct {
	folder folder
	ctx    context.Context
	// excerpt's Offset is past what has arrived, of which unread is the end.
	excerpt
	conversation
	unheed          func() bool
	message, unread []byte
}

func (f *file) Read(p []byte) (int, error) {
	for since := time.Now(); len(f.unread) == 0; {
		err := f.fetch()
		if err == nil {
			continue
		}
		if _ = f.Close(); !errors.Is(err, wire.ErrLost) || time.Since(since) > filePatience {
			return 0, err
		}
		select {
		case <-time.After(filePause):
		case <-f.ctx.Done():
			return 0, f.ctx.Err()
		}
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}

func (f *file) fetch() (err error) {
	if f.talk == nil {
		if _, f.conversation, err = askFile.begin(f.ctx, f.folder.remote, f.excerpt); err != nil {
			return err
		}
		f.unheed = f.heed(f.ctx)
	}
	if f.message, err = f.receive(f.message); err != nil {
		return broken(f.ctx, f.folder.site, err)
	}
	var end mishap
	in := decoder{rest: f.message}
	if last := in.bool(); !last && in.err == nil && int64(len(in.rest)) <= f.Info.Size-f.Offset {
		f.unread, f.Offset = in.rest, f.Offset+int64(len(in.rest))
		return nil
	} else if !last || decode(in.rest, &end) != nil || end.of(f.Name) == nil && f.Offset != f.Info.Size {
		return broken(f.ctx, f.folder.site, errMalformed)
	} else if err := end.of(f.Name); err != nil {
		return err
	}
	return io.EOF
}

func (f *file) Close() error {
	if f.talk != nil {
		f.unheed()
		f.close()
		f.talk = nil
	}
	return nil
}

func serveFolders(srv *server) {
	handle(srv, askStat, func(_ *visit, source *attach.Source, names []string) ([]sighting, error) {
		seen := make([]sighting, len(names))
		for i, name := range names {
			info, err := source.Stat(name)
			seen[i] = sighting{info, mishapOf(err)}
		}
		return seen, nil
	})
	handle(srv, askFile, func(v *visit, source *attach.Source, q excerpt) (none, error) {
		v.then = func() {
			var last encoder
			last.bool(true)
			last.put(new(mishapOf(sendFile(v, source, q))))
			_ = v.send(&last) // nobody is left to tell
		}
		return none{}, nil
	})
}

func sendFile(v *visit, source *attach.Source, q excerpt) error {
	content, err := source.OpenAt(q.Name, q.Info, q.Offset)
	if err != nil {
		return err
	}
	defer content.Close()
	// Its first byte is the flag. The room for one more than is left shows a file that has grown.
	buffer := make([]byte, 1+min(frameBytes, max(q.Info.Size-q.Offset, 0)+1))
	for {
		n, err := content.Read(buffer[1:])
		if n > 0 && (err == nil || errors.Is(err, io.EOF)) {
			if err := v.send(&encoder{bytes: buffer[:1+n]}); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
