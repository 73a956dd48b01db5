package testdb

import (
	"errors"
	"os"
	"sync"
	"testing"
)

// Pair is two servers of one flavor that differ in every default that could
// change a value: time zone, character set and sql_mode. Both have a [Flavor.Binlog].
type Pair struct {
	Source, Target *Server
}

// Pairs starts a Pair of each flavor when it is first wanted, to share among a
// package's tests. TestMain closes it.
type Pairs struct {
	started sync.Map // Flavor → func() (Pair, error)
	gtid    sync.Map // the same, for pairs of which only the source is started

	mu    sync.Mutex
	users map[*Server]int
}

// Each runs test against all flavors at once, and waits for them.
func (p *Pairs) Each(t *testing.T, test func(*testing.T, Pair)) {
	var all sync.WaitGroup
	for _, flavor := range Flavors() {
		all.Go(func() { p.run(t, flavor, test) })
	}
	all.Wait()
}

// InTurn is [Pairs.Each] for a test that changes or measures the whole process.
func (p *Pairs) InTurn(t *testing.T, test func(*testing.T, Pair)) {
	for _, flavor := range Flavors() {
		p.run(t, flavor, test)
	}
}

func (p *Pairs) run(t *testing.T, flavor Flavor, test func(*testing.T, Pair)) {
	t.Run(string(flavor), func(t *testing.T) { test(t, p.Get(t, flavor)) })
}

// Get returns the pair of a flavor.
func (p *Pairs) Get(t *testing.T, flavor Flavor) Pair {
	t.Helper()
	pair := once(t, &p.started, flavor, func() (Pair, error) { return startPair(flavor) })
	p.lend(t, pair.Source)
	return pair
}

// lend removes a source's markers when the last test that uses it ends. With the markers of
// a test that wrote to it from its target, a later test's one-way job would be taken for a loop.
func (p *Pairs) lend(t *testing.T, source *Server) {
	if source.Flavor == Postgres {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users == nil {
		p.users = map[*Server]int{}
	}
	p.users[source]++
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.users[source]--; p.users[source] == 0 {
			_ = source.Run("SET sql_log_bin = 0; DELETE FROM millrace.millrace_marks") // most tests make no such table
		}
	})
}

// GTID is [Pairs.Get] with a source that has GTIDs, which MySQL lacks by default. The target is the same.
func (p *Pairs) GTID(t *testing.T, flavor Flavor) Pair {
	t.Helper()
	pair := p.Get(t, flavor)
	if flavor == MySQL {
		pair.Source = once(t, &p.gtid, flavor, func() (Pair, error) {
			source, err := StartPrimary(flavor)
			return Pair{Source: source}, err
		}).Source
		p.lend(t, pair.Source)
	}
	return pair
}

func once(t *testing.T, started *sync.Map, flavor Flavor, start func() (Pair, error)) Pair {
	t.Helper()
	first, _ := started.LoadOrStore(flavor, sync.OnceValues(start))
	pair, err := first.(func() (Pair, error))()
	if err != nil {
		t.Fatal(err)
	}
	return pair
}

// Quick returns the flags of a server that survives the death of its process, but not of its machine.
// Its threads hand less to each other and do not spin, which halves what a small commit costs MySQL on few cores.
func Quick() []string {
	return []string{"--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0", "--performance-schema=OFF", "--innodb-flush-method=nosync", "--innodb-doublewrite=0",
		"--loose-innodb-log-writer-threads=OFF", "--loose-innodb-log-spin-cpu-pct-hwm=0", "--innodb-use-native-aio=0", "--innodb-purge-threads=1", "--innodb-spin-wait-delay=0",
		"--max-allowed-packet=256M", "--max-connections=500"}
}

func startPair(flavor Flavor) (pair Pair, err error) {
	quick := append(Quick(), flavor.Binlog()...)
	// A handshake costs more than most tests' statements. The source, which some tests write to, keeps TLS.
	plain := map[Flavor]string{MySQL: "--tls-version=", MariaDB: "--skip-ssl"}[flavor]
	target := Options{Zone: "Europe/Berlin", Flags: append([]string{
		plain, "--character-set-server=latin1", "--sql-mode=TRADITIONAL,ANSI_QUOTES,NO_BACKSLASH_ESCAPES"}, quick...)}
	source := Options{Zone: "America/New_York", Flags: append([]string{
		"--character-set-server=gbk", "--sql-mode=NO_ZERO_DATE,NO_ZERO_IN_DATE,STRICT_TRANS_TABLES,ONLY_FULL_GROUP_BY,PAD_CHAR_TO_FULL_LENGTH"}, quick...)}
	if flavor == Postgres {
		source, target = postgresPair()
	}
	// `make test` names a folder in memory. It is not for servers that tests kill: MariaDB would lose no commit there.
	source.under = os.Getenv("MILLRACE_TEST_DATA")
	target.under = source.under
	var targetErr error
	var both sync.WaitGroup
	both.Go(func() { pair.Target, targetErr = Start(flavor, target) })
	pair.Source, err = Start(flavor, source)
	both.Wait()
	return pair, errors.Join(err, targetErr)
}

// Close ends every server that was started.
func (p *Pairs) Close() {
	for _, started := range []*sync.Map{&p.started, &p.gtid} {
		for _, start := range started.Range {
			pair, _ := start.(func() (Pair, error))()
			for _, s := range []*Server{pair.Source, pair.Target} {
				if s != nil {
					_ = s.Close()
				}
			}
		}
	}
}
