package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// cluster is Temporal and some workers, beside the rig's servers and on the same cores.
type cluster struct {
	*rig
	temporal *testdb.Temporal
	workers  map[string]*exec.Cmd
}

func (r *rig) clustered(run func(*cluster) error) func() error {
	return func() (err error) {
		c := &cluster{rig: r, workers: map[string]*exec.Cmd{}}
		if c.temporal, err = testdb.StartTemporal(); err != nil {
			return err
		}
		defer c.temporal.Close()
		defer c.dismiss()
		return run(c)
	}
}

// on has a command use the cluster.
func (c *cluster) on(cmd *exec.Cmd) *exec.Cmd {
	cmd.Args, cmd.Env = append(cmd.Args, "--temporal", c.temporal.Addr()), append(os.Environ(), "XDG_CONFIG_HOME="+c.dir)
	return cmd
}

// until returns the first match of a pattern in what `engine cluster` prints.
func (c *cluster) until(pattern string) ([]string, error) {
	var list []byte
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(100 * time.Millisecond) {
		list, _ = c.on(exec.Command(c.engine, "cluster")).Output()
		if found := regexp.MustCompile(pattern).FindStringSubmatch(string(list)); found != nil {
			return found, nil
		}
	}
	return nil, fmt.Errorf("the cluster never had %q:\n%s", pattern, list)
}

func (c *cluster) hire(name string, flags ...string) error {
	cmd := c.on(exec.Command(c.engine, append([]string{"worker", "--name", name}, flags...)...))
	if err := cmd.Start(); err != nil {
		return err
	}
	c.workers[name] = cmd
	_, err := c.until(`(?m)^` + name + ` .* well `)
	return err
}

func (c *cluster) dismiss() {
	for name, cmd := range c.workers {
		_, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() // it may have been killed
		delete(c.workers, name)
	}
}

// copy returns an entry that copies the orders up to an id, as a DataX job.
func (c *cluster) copy(reader object, writer object, lanes, rows int, flags ...string) func() (cost, error) {
	text, _ := json.Marshal(object{"job": object{"setting": object{"speed": object{"channel": lanes}}, "content": []object{{"reader": reader, "writer": writer}}}})
	return func() (cost, error) {
		if err := c.emptyTarget(true); err != nil {
			return cost{}, err
		}
		cmd := c.on(exec.Command(c.engine, append([]string{"run", "-"}, flags...)...))
		cmd.Stdin = strings.NewReader(string(text))
		took, err := timed(cmd)
		const sum = "SELECT COUNT(*), SUM(CRC32(CONCAT_WS('|', id, email, created_at))) FROM orders WHERE id <= "
		want, errSource := testdb.Lines(c.from, fmt.Sprint(sum, rows))
		got, errTarget := testdb.Lines(c.to, fmt.Sprint(sum, c.rows))
		if err := cmp.Or(err, errSource, errTarget); err != nil || want[0] != got[0] {
			return took, errors.Join(err, fmt.Errorf("the target has %v, and the source %v", got, want))
		}
		return took, nil
	}
}

func (c *cluster) oneWorker() error {
	if err := c.hire("one"); err != nil {
		return err
	}
	costs, err := contest(c.runs, c.plainCopy(), c.copy(c.reader("orders"), c.writer(), channels, c.rows))
	if err == nil {
		atMost("The copy on one worker, against a local run", costs[1], costs[0], 1.15)
	}
	return err
}

// fourWorkers holds each to a rate that two cores can serve four times over.
func (c *cluster) fourWorkers() error {
	rows := c.rows / 2
	for n := range 4 {
		if err := c.hire(fmt.Sprint("paced", n), "--records-per-second", fmt.Sprint(rows/80)); err != nil {
			return err
		}
	}
	reader := c.reader("orders")
	reader["parameter"].(object)["where"] = fmt.Sprint("id <= ", rows)
	costs, err := contest(1, c.copy(reader, c.writer(), 4, rows, "--workers", "1"), c.copy(reader, c.writer(), 4, rows))
	if err == nil {
		faster(fmt.Sprintf("%d rows on four workers of %d rows a second each, against one", rows, rows/80), costs[1], costs[0], 3.5)
	}
	return err
}

func (c *cluster) manySplits() error {
	const splits, lanes = 100_000, 10
	if err := cmp.Or(c.hire("first"), c.hire("second"), c.target.Run(notDurable)); err != nil {
		return err
	}
	reader := c.reader("orders")
	reader["parameter"].(object)["splitFactor"] = splits / lanes
	took, err := c.copy(reader, c.writer(), lanes, c.rows)()
	if err := cmp.Or(err, c.target.Run(durable)); err != nil {
		return err
	}
	stored, err := testdb.Lines(c.to, "SELECT COUNT(*) FROM millrace.millrace_progress WHERE entry LIKE 'split/%'")
	if err != nil {
		return err
	}
	histories, err := c.temporal.Histories(context.Background(), "millrace.run")
	for _, h := range histories {
		fmt.Printf("| %s splits on two workers, in %.0f s | %d events | 51200 events | | within Temporal's limit | %s |\n", stored[0], took.time.Seconds(), h.Events, verdict(h.Events < 51200))
	}
	return err
}

// takeover times the gap from kill -9 until a row that was committed after it arrives, at the default heartbeat timeout.
func (c *cluster) takeover() error {
	const timeout = 10 * time.Second
	start, err := c.binlogEnd()
	if err := cmp.Or(err, c.hire("spare"), c.on(c.follower(start, "--detach")).Run()); err != nil {
		return err
	}
	id, worst := 0, time.Duration(0)
	arrive := func() error {
		id++
		err := c.source.Run(fmt.Sprintf("INSERT INTO live.orders VALUES (%d, '')", id))
		for arrived, start := 0, time.Now(); err == nil && arrived < id; time.Sleep(10 * time.Millisecond) {
			if err = c.to.QueryRow("SELECT COUNT(*) FROM live.orders").Scan(&arrived); time.Since(start) > time.Minute {
				return errors.New("no worker has taken over")
			}
		}
		return err
	}
	for n := range c.runs {
		if err := cmp.Or(c.hire(fmt.Sprint("next", n)), arrive()); err != nil {
			return err
		}
		owner, err := c.until(`owned by (\S+)`)
		if err != nil {
			return err
		}
		killed := time.Now()
		err = c.workers[owner[1]].Process.Kill()
		time.Sleep(time.Second) // its task must have noticed, or that would apply the next row
		if err := cmp.Or(err, arrive()); err != nil {
			return err
		}
		log.Printf("  takeover: %.2f s", time.Since(killed).Seconds())
		worst = max(worst, time.Since(killed))
	}
	atMost("The slowest takeover after kill -9, against the heartbeat timeout", cost{time: worst}, cost{time: timeout}, 2)
	return c.compareLive()
}

// farDrain reads the backlog at one site and applies it at another, through a relay with and without delay.
func (c *cluster) farDrain() error {
	start, transactions, err := c.churn()
	if err != nil {
		return err
	}
	end, err := c.binlogEnd()
	certificates, sources := filepath.Join(c.dir, "certs"), filepath.Join(c.dir, "sources.yaml")
	if err := cmp.Or(err, exec.Command(c.engine, "certs", "--dir", certificates, "east", "west").Run(),
		os.WriteFile(sources, fmt.Appendf(nil, "from: {url: '%s?useSSL=false', site: east}\nto: {url: '%s?useSSL=false', site: west}\n", c.source.URL("live"), c.target.URL("live")), 0o600)); err != nil {
		return err
	}
	var carried int64
	entry := func(roundTrip time.Duration) func() (cost, error) {
		return c.afresh(func() (cost, error) {
			port, err := testdb.FreePort()
			if err != nil {
				return cost{}, err
			}
			private := fmt.Sprint("127.0.0.1:", port)
			relay, err := testdb.StartRelay(private, roundTrip)
			if err != nil {
				return cost{}, err
			}
			defer relay.Close()
			defer c.dismiss()
			if err := cmp.Or(c.hire("reader", "--site", "east", "--certificate", filepath.Join(certificates, "east.pem"), "--listen", private, "--advertise-public", relay.Addr()),
				c.hire("writer", "--site", "west", "--certificate", filepath.Join(certificates, "west.pem"))); err != nil {
				return cost{}, err
			}
			took, err := timed(c.on(exec.Command(c.engine, "copy", "from", "to", "--datasources", sources, "--follow", "--start", fmt.Sprint(start.file, ":", start.offset), "--until-idle")))
			carried = max(carried, relay.Carried.Load())
			return took, err
		})
	}
	costs, err := contest(c.runs, entry(0), entry(100*time.Millisecond))
	if err != nil {
		return err
	}
	faster(fmt.Sprintf("Drain %d transactions between sites with 100 ms of round trip, against none", transactions), costs[1], costs[0], 0.8)
	raw := float64(end.offset - start.offset)
	fmt.Printf("| Bytes on the wire, against the backlog's binlog | %.1f MB | %.1f MB | %.2f | at most 0.5 | %s |\n", float64(carried)/1e6, raw/1e6, float64(carried)/raw, verdict(float64(carried) <= raw/2))
	return nil
}
