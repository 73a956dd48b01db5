// Command copy measures the engine's copies, and its following of a binlog, against
// their yardsticks, on two MySQL 8.4 servers that it starts. Each pair is measured
// in turn within one run, so trust the ratios and not the seconds.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"regexp"
	"slices"
	"sync"
	"time"
)

func main() {
	log.SetFlags(0)
	r := &rig{}
	flag.StringVar(&r.engine, "engine", "bin/engine", "the binary to measure")
	flag.IntVar(&r.rows, "rows", 2_000_000, "rows in the orders table")
	flag.IntVar(&r.runs, "runs", 3, "runs of each slow measurement, of which the median counts")
	flag.Float64Var(&r.scale, "scale", 1, "shrinks or grows the groups that follow a binlog; their targets hold at 1")
	only := flag.String("only", "", "run only the groups that match this: read, copy, insert, memory, whole, files, postgres, tables, drain, drain-keys, lag, huge, sites, neighbour, tenants, one-worker, four-workers, splits, takeover, link")
	flag.Parse()
	if err := errors.Join(r.measure(regexp.MustCompile(*only)), r.close()); err != nil {
		log.Fatal(err)
	}
}

func (r *rig) measure(only *regexp.Regexp) error {
	if err := r.start(); err != nil {
		return err
	}
	orders := sync.OnceValue(r.makeOrders)
	fmt.Println("| Work | Millrace | Yardstick | Ratio | Target | |\n|---|--:|--:|--:|---|---|")
	for _, group := range []struct {
		name         string
		prepare, run func() error
	}{
		{"read", orders, r.reading}, {"copy", orders, r.copying}, {"insert", orders, r.inserting}, {"whole", orders, r.wholeDatabase},
		{"files", orders, r.files}, {"postgres", orders, r.postgres}, {"memory", orders, r.memory}, {"tables", orders, r.manyTables},
		{"drain", r.liveOrders(""), r.draining("a plain table", 8)}, {"drain-keys", r.liveOrders(uniqueAndForeign), r.draining("a table with a unique and a foreign key", 0)},
		{"lag", r.liveOrders(""), r.lagging}, {"huge", r.liveTables(hugeTable), r.hugeTransaction}, {"sites", r.liveOrders(""), r.bothWays},
		{"neighbour", orders, r.serving(r.noisyNeighbour)}, {"tenants", func() error { return nil }, r.serving(r.manyTenants)},
		{"one-worker", orders, r.clustered((*cluster).oneWorker)}, {"four-workers", orders, r.clustered((*cluster).fourWorkers)}, {"splits", orders, r.clustered((*cluster).manySplits)},
		{"takeover", r.liveTables(hugeTable), r.clustered((*cluster).takeover)}, {"link", r.liveOrders(""), r.clustered((*cluster).farDrain)},
	} {
		if !only.MatchString(group.name) {
			continue
		}
		err := group.prepare()
		if err == nil {
			err = group.run()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", group.name, err)
		}
	}
	return nil
}

// cost is what one run took.
type cost struct {
	time      time.Duration
	megabytes float64
}

// contest runs each entry in turn, several times over, and returns their median costs.
// Every other round goes backwards, so that no entry always inherits the same one's unflushed work.
func contest(runs int, entries ...func() (cost, error)) ([]cost, error) {
	times, sizes := make([][]time.Duration, len(entries)), make([][]float64, len(entries))
	for round := range runs {
		order := slices.All(entries)
		if round%2 == 1 {
			order = slices.Backward(entries)
		}
		for i, entry := range order {
			c, err := entry()
			if err != nil {
				return nil, err
			}
			times[i], sizes[i] = append(times[i], c.time), append(sizes[i], c.megabytes)
		}
	}
	medians := make([]cost, len(entries))
	for i := range entries {
		slices.Sort(times[i])
		slices.Sort(sizes[i])
		medians[i] = cost{times[i][runs/2], sizes[i][runs/2]}
	}
	return medians, nil
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// atMost prints a row for a time that may be at most limit times its yardstick's.
func atMost(work string, ours, yardstick cost, limit float64) {
	ratio := ours.time.Seconds() / yardstick.time.Seconds()
	fmt.Printf("| %s | %.2f s | %.2f s | %.2f | at most %.3g | %s |\n", work, ours.time.Seconds(), yardstick.time.Seconds(), ratio, limit, verdict(ratio <= limit))
}

// faster prints a row for work that must be at least factor times as fast as its yardstick. 0 sets no target.
func faster(work string, ours, yardstick cost, factor float64) {
	ratio := yardstick.time.Seconds() / ours.time.Seconds()
	target := fmt.Sprintf("at least %.3g× | %s", factor, verdict(ratio >= factor))
	if factor == 0 {
		target = "|"
	}
	fmt.Printf("| %s | %.2f s | %.2f s | %.2f× as fast | %s |\n", work, ours.time.Seconds(), yardstick.time.Seconds(), ratio, target)
}

func small(work string, ours cost) { under(work, ours, 150) }

func under(work string, ours cost, limit float64) {
	fmt.Printf("| Peak memory, %s | %.0f MB | | | under %.0f MB | %s |\n", work, ours.megabytes, limit, verdict(ours.megabytes < limit))
}
