package e2e_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// temporal serves every test that leaves it running. Each has a key of its own, and so a cluster of its own.
var temporal sharedTemporal

type sharedTemporal struct {
	once   sync.Once
	server *testdb.Temporal
	err    error
}

func (s *sharedTemporal) Close() {
	if s.server != nil {
		_ = s.server.Close()
	}
}

// clusterRig is a cluster whose processes share a config folder, as those of one machine do.
type clusterRig struct {
	t        *testing.T
	temporal *testdb.Temporal
	config   string
	workers  map[string]*followProcess
}

// newCluster starts the named workers.
func newCluster(t *testing.T, workers ...string) *clusterRig {
	t.Helper()
	temporal.once.Do(func() { temporal.server, temporal.err = testdb.StartTemporal() })
	succeeds(t, temporal.err)
	return clusterOn(t, temporal.server, workers...)
}

func clusterOn(t *testing.T, server *testdb.Temporal, workers ...string) *clusterRig {
	t.Helper()
	c := &clusterRig{t: t, temporal: server, config: t.TempDir(), workers: map[string]*followProcess{}}
	for _, name := range workers {
		c.launch(name)
	}
	c.awaitWorkers(workers...)
	return c
}

func (c *clusterRig) command(args ...string) *exec.Cmd {
	cmd := engineProcess(append(args, "--temporal", c.temporal.Addr())...)
	cmd.Env = append(cmd.Env, "XDG_CONFIG_HOME="+c.config)
	// So that a worker can be frozen together with its tasks.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// launch gives the worker folders of its own, so that nothing reaches it by the disk.
func (c *clusterRig) launch(name string, flags ...string) *followProcess {
	c.t.Helper()
	cmd := c.command(append([]string{"worker", "--name", name, "--data", "data"}, flags...)...)
	cmd.Env = append(cmd.Env, "TMPDIR="+c.t.TempDir(), "MILLRACE_CACHE_DIR="+compiledPlugins(c.t))
	p := startProcess(c.t, cmd)
	c.workers[name] = p
	c.t.Cleanup(func() { p.signalGroup(syscall.SIGKILL) })
	return p
}

// worker starts one, and waits until the others can find it.
func (c *clusterRig) worker(name string, flags ...string) *followProcess {
	c.t.Helper()
	p := c.launch(name, flags...)
	c.awaitWorkers(name)
	return p
}

func (c *clusterRig) awaitWorkers(names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.workers[name].await(func() string {
			if list := c.list(); !regexp.MustCompile(`(?m)^` + name + ` .* well `).MatchString(list) {
				return name + " is not well in:\n" + list
			}
			return ""
		})
	}
}

// list returns what `engine cluster` prints.
func (c *clusterRig) list() string {
	if !slices.ContainsFunc(slices.Collect(maps.Values(c.workers)), func(w *followProcess) bool { return strings.Contains(w.file("stderr"), "is ready") }) {
		return "" // there may be no key yet
	}
	return engine(c.t, "", "cluster", "--temporal", c.temporal.Addr(), "--cluster-key", c.keyFile()).stdout
}

func (c *clusterRig) keyFile() string { return filepath.Join(c.config, "millrace", "cluster.key") }

// call starts a command that moves rows, with a report and a dirty file in its folder.
func (c *clusterRig) call(args ...string) *followProcess {
	c.t.Helper()
	return startProcess(c.t, c.command(append(args, "--report", "report.json", "--dirty", "dirty.jsonl", "--heartbeat-timeout", heartbeatTimeout)...))
}

// heartbeatTimeout is short, and still outlasts a machine that is busy with other tests.
const heartbeatTimeout = "4s"

func (c *clusterRig) verify(args ...string) *outcome {
	c.t.Helper()
	return startProcess(c.t, c.command(append([]string{"verify", "--report", "report.json"}, args...)...)).wait()
}

var takesRun = regexp.MustCompile(`the worker (\S+) (has the run|takes over)`)

// owner waits for a caller to tell of an owner that is not among gone, and returns its name.
func (c *clusterRig) owner(caller *followProcess, gone ...string) (name string) {
	c.t.Helper()
	caller.await(func() string {
		if all := takesRun.FindAllStringSubmatch(caller.file("stderr"), -1); len(all) > 0 && !slices.Contains(gone, all[len(all)-1][1]) {
			name = all[len(all)-1][1]
			return ""
		}
		return fmt.Sprint("the run has no owner but ", gone)
	})
	return name
}

func (p *followProcess) signalGroup(signal syscall.Signal) {
	_ = syscall.Kill(-p.cmd.Process.Pid, signal)
}

// awaitMore waits until a table has more rows than it has now, and at least some.
func (p *followProcess) awaitMore(db *testdb.Database, table string, least int) {
	p.t.Helper()
	count := func() int {
		lines, _ := testdb.Lines(db.DB, "SELECT COUNT(*) FROM "+table)
		n, _ := strconv.Atoi(strings.Join(lines, ""))
		return n
	}
	least = max(least, count()+1)
	p.await(func() string {
		if n := count(); n < least {
			return fmt.Sprintf("%s has %d rows, want %d", table, n, least)
		}
		return ""
	})
}

// siteWorker starts one whose public address is a relay. certificates is the folder of `engine certs`, or "".
func (c *clusterRig) siteWorker(name, site, certificates string) *testdb.Relay {
	c.t.Helper()
	port, err := testdb.FreePort()
	succeeds(c.t, err)
	private := fmt.Sprint("127.0.0.1:", port)
	relay, err := testdb.StartRelay(private, 0)
	succeeds(c.t, err)
	c.t.Cleanup(relay.Close)
	flags := []string{"--site", site, "--listen", private, "--advertise-public", relay.Addr()}
	if certificates != "" {
		flags = append(flags, "--certificate", filepath.Join(certificates, site+".pem"))
	}
	c.worker(name, flags...)
	return relay
}

func makeCertificates(t *testing.T, sites ...string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	engine(t, "", append([]string{"certs", "--dir", dir}, sites...)...).exits(0)
	return dir
}

func compiledPlugins(t *testing.T) string {
	dir, err := plugin.CacheDir()
	succeeds(t, err)
	return dir
}

func (p *followProcess) awaitIn(text func() string, part string) {
	p.t.Helper()
	p.await(func() string {
		if now := text(); !strings.Contains(now, part) {
			return fmt.Sprintf("%q is not in %q", part, now)
		}
		return ""
	})
}

// task returns the process id of a worker's only one.
func (p *followProcess) task() (id int) {
	p.t.Helper()
	p.await(func() string {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.cmd.Process.Pid))
		var ids []string
		for _, path := range lists {
			text, _ := os.ReadFile(path)
			ids = append(ids, strings.Fields(string(text))...)
		}
		if id, _ = strconv.Atoi(strings.Join(ids, " ")); id == 0 {
			return fmt.Sprint("the worker's tasks are ", ids)
		}
		return ""
	})
	return id
}

// freeze waits for the signal to take effect, since a process's other threads work on until one has taken it.
func (p *followProcess) freeze(process int) {
	p.t.Helper()
	succeeds(p.t, syscall.Kill(process, syscall.SIGSTOP))
	p.awaitIn(stateOf(process), "(stopped)")
}

func stateOf(process int) func() string {
	return func() string {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process))
		return string(text)
	}
}
