package task

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Process is a task as its parent sees it.
type Process struct {
	// Events is closed after the last, which is always an End.
	Events <-chan Event
	cmd    *exec.Cmd
	words  chan Control
}

// Start runs a task until it ends or ctx does. It keeps its temporary files in a new folder within scratch. The caller reads all its Events.
func Start(ctx context.Context, r Request, scratch string) (*Process, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return nil, err
	}
	events := make(chan Event, 16)
	p := &Process{Events: events, cmd: exec.CommandContext(ctx, self, childFlag), words: make(chan Control, 256)}
	var complaint firstBytes
	p.cmd.Dir, p.cmd.Env, p.cmd.Stderr = dir, []string{"TMPDIR=" + dir, "TMP=" + dir}, &complaint
	if r.Caller != nil {
		p.cmd.Env = append(os.Environ(), p.cmd.Env...)
		if info, err := os.Stat(r.Caller.Dir); err == nil && info.IsDir() {
			p.cmd.Dir = r.Caller.Dir
		}
	}
	for name, content := range r.Files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, filepath.Base(name)), content, 0o600))
	}
	in, inErr := p.cmd.StdinPipe()
	out, outErr := p.cmd.StdoutPipe()
	if err = errors.Join(err, inErr, outErr); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start a process: %w", err), os.RemoveAll(dir))
	}
	var telling sync.WaitGroup
	ended := make(chan struct{})
	telling.Go(func() { p.tell(json.NewEncoder(in), r, ended) })
	go func() {
		defer close(events)
		end := relay(json.NewDecoder(bufio.NewReaderSize(out, 64<<10)), events)
		p.Kill()
		exit := p.cmd.Wait()
		close(ended)
		telling.Wait()
		_ = os.RemoveAll(dir) // or the next start of the server does
		// Only its first line, since a trace may show values.
		cause, _, _ := strings.Cut(string(complaint), "\n")
		events <- Event{End: cmp.Or(end, &Ending{Crashed: true, Error: strings.TrimSuffix(fmt.Sprintf("the process has ended unexpectedly: %v: %s", exit, cause), ": ")})}
	}()
	return p, nil
}

// executable is this very program, even if an upgrade has put another in its place.
func executable() (string, error) {
	const own = "/proc/self/exe"
	if _, err := os.Stat(own); err == nil {
		return own, nil
	}
	return os.Executable()
}

// tell gives up once the process does not listen, which its events then explain.
func (p *Process) tell(in *json.Encoder, r Request, ended <-chan struct{}) {
	for err := in.Encode(r); err == nil; {
		select {
		case c := <-p.words:
			err = in.Encode(c)
		case <-ended:
			return
		}
	}
}

func relay(out *json.Decoder, events chan<- Event) *Ending {
	for {
		var e Event
		if err := out.Decode(&e); err != nil || e.End != nil {
			return e.End
		}
		events <- e
	}
}

// Tell never waits. A process that has long ceased to listen is killed.
func (p *Process) Tell(c Control) {
	select {
	case p.words <- c:
	default:
		p.Kill()
	}
}

// Kill ends the process at once.
func (p *Process) Kill() { _ = p.cmd.Process.Kill() } // it fails only if that has ended

type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	const kept = 300
	*b = append(*b, p[:min(len(p), kept-len(*b))]...)
	return len(p), nil
}

// Failure is the error of a task that has run.
type Failure struct{ Message string }

func (f *Failure) Error() string { return f.Message }

// Ask runs a short task, and reads its value into v unless that is nil.
func Ask(ctx context.Context, r Request, scratch string, v any) error {
	p, err := Start(ctx, r, scratch)
	if err != nil {
		return err
	}
	var last Event
	for e := range p.Events {
		last = e
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return last.End.Answer(v)
}

// Answer is the result of a short task: its [Failure], or its value read into v unless that is nil.
func (e Ending) Answer(v any) error {
	switch {
	case e.Error != "":
		return &Failure{e.Error}
	case v == nil:
		return nil
	default:
		return json.Unmarshal(e.Value, v)
	}
}
