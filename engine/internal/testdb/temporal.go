package testdb

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// Temporal is a running Temporal server, with its state in a file.
type Temporal struct {
	dir, program string
	// ports are those of its gRPC, HTTP and metrics.
	ports   [3]string
	process *exec.Cmd
}

// StartTemporal makes a new server and waits until it has its default namespace.
func StartTemporal() (t *Temporal, err error) {
	t = &Temporal{}
	if t.program, err = exec.LookPath(filepath.Join(toolsDir(), "temporal", "bin", "temporal")); err != nil {
		if t.program, err = find("temporal"); err != nil {
			return nil, err
		}
	}
	t.dir, err = os.MkdirTemp("", "millrace-temporal-")
	for i := 0; i < len(t.ports) && err == nil; i++ {
		var port int
		port, err = FreePort()
		t.ports[i] = strconv.Itoa(port)
	}
	if err == nil {
		err = t.Launch()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start Temporal: %w", err), t.Close())
	}
	return t, nil
}

// Addr returns host:port.
func (t *Temporal) Addr() string { return "127.0.0.1:" + t.ports[0] }

func (t *Temporal) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, t.program, append(args, "--disable-config-file", "--disable-config-env")...)
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "TEMPORAL_VERSION_CHECK_DISABLED=1"), dieWithParent()
	return cmd
}

// Ask runs Temporal's own command line against the server, and returns what it prints.
func (t *Temporal) Ask(ctx context.Context, args ...string) ([]byte, error) {
	return t.command(ctx, append(args, "--address", t.Addr())...).Output()
}

// Launch starts the process of a server that was killed, on the same data and ports.
func (t *Temporal) Launch() error {
	log, err := os.Create(filepath.Join(t.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	process := t.command(context.Background(), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", t.ports[0], "--http-port", t.ports[1],
		"--metrics-port", t.ports[2], "--db-filename", filepath.Join(t.dir, "state.db"), "--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF",
		"--dynamic-config-value", "frontend.enableServerVersionCheck=false")
	process.Stdout, process.Stderr = log, log
	if err := process.Start(); err != nil {
		return err
	}
	t.process = process
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	for ctx.Err() == nil {
		time.Sleep(200 * time.Millisecond)
		if _, err := t.Ask(ctx, "workflow", "count"); err == nil {
			return nil
		}
	}
	text, _ := os.ReadFile(log.Name())
	return fmt.Errorf("the server did not come up:\n%s", text)
}

// Kill ends the process at once, as a crash would.
func (t *Temporal) Kill() {
	if t.process != nil {
		_, _ = t.process.Process.Kill(), t.process.Wait() // the one fails if it has ended, and the other tells of the signal
		t.process = nil
	}
}

// Close kills the server and removes its data.
func (t *Temporal) Close() error {
	t.Kill()
	return os.RemoveAll(t.dir)
}

// Holds reports whether any of its files has a text as it is, or in base64.
func (t *Temporal) Holds(text string) bool {
	forms := []string{text}
	for skip := range 3 {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(text[skip:][:(len(text)-skip)/3*3])))
	}
	files, _ := filepath.Glob(filepath.Join(t.dir, "*")) // the pattern is good
	return slices.ContainsFunc(files, func(path string) bool {
		content, _ := os.ReadFile(path)
		return slices.ContainsFunc(forms, func(form string) bool { return bytes.Contains(content, []byte(form)) })
	})
}

// History is that of one workflow.
type History struct {
	ID     string
	Events int
	// JSON is as the SDK replays it.
	JSON []byte
}

// Histories returns those of a type of workflow.
func (t *Temporal) Histories(ctx context.Context, kind string) (all []History, err error) {
	var list []struct {
		Execution struct{ WorkflowID, RunID string }
	}
	text, err := t.Ask(ctx, "workflow", "list", "--output", "json", "--query", "WorkflowType = '"+kind+"'")
	if err == nil {
		err = json.Unmarshal(text, &list)
	}
	for i := 0; i < len(list) && err == nil; i++ {
		h, run := History{ID: list[i].Execution.WorkflowID}, list[i].Execution.RunID
		var parsed struct{ Events []struct{} }
		if h.JSON, err = t.Ask(ctx, "workflow", "show", "--output", "json", "--workflow-id", h.ID, "--run-id", run); err == nil {
			err = json.Unmarshal(h.JSON, &parsed)
		}
		h.Events = len(parsed.Events)
		all = append(all, h)
	}
	return all, err
}
