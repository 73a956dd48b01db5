package e2e_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// These tests mostly wait, but cannot run at once in one process, since many change it or the servers that it shares.
// So several processes, the shards, each with servers of its own, take the tests from a queue: a folder with a file for each batch.

// shardsVariable is the number of shards. It counts only when all tests are to run.
const shardsVariable = "MILLRACE_TEST_SHARDS"

// testsInBatch is few, so that the shards end together, and more than one, so that neighbours with t.Parallel still overlap.
const testsInBatch = 6

var shardQueue = flag.String("shard-queue", "", "be a shard, and take tests from this folder")

// runTests is m.Run, in shards if they are asked for.
func runTests(m *testing.M) int {
	flag.Parse()
	var err error
	switch shards := os.Getenv(shardsVariable); {
	case *shardQueue != "":
		err = runShard(m, *shardQueue)
	case shards != "" && flag.Lookup("test.run").Value.String()+flag.Lookup("test.list").Value.String() == "":
		err = startShards(shards)
	default:
		return m.Run()
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func startShards(count string) error {
	shards, err := strconv.Atoi(count)
	if err != nil || shards < 1 {
		return fmt.Errorf("%s is %q, and must be a number from 1 up", shardsVariable, count)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	names, err := exec.Command(self, "-test.list=.").Output()
	if err != nil {
		return fmt.Errorf("list the tests: %w", err)
	}
	queue, err := os.MkdirTemp("", "millrace-queue-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(queue)
	for i, batch := range slices.Collect(slices.Chunk(strings.Fields(string(names)), testsInBatch)) {
		if err := os.WriteFile(filepath.Join(queue, fmt.Sprintf("%04d", i)), []byte(strings.Join(batch, "|")), 0o600); err != nil {
			return err
		}
	}

	verdicts := regexp.MustCompile(`(?m)^(PASS|FAIL)\n`)
	var all errgroup.Group
	for range shards {
		all.Go(func() error {
			// With no log of the files that the tests have read, `go test` caches no result.
			cmd := exec.Command(self, slices.Concat(os.Args[1:], []string{"-test.testlogfile=", "-shard-queue=" + queue})...)
			cmd.WaitDelay = 10 * time.Second
			out, err := cmd.CombinedOutput()
			fmt.Printf("%s", verdicts.ReplaceAll(out, nil))
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return fmt.Errorf("a shard failed: %w", err)
	}
	if err := os.Remove(queue); err != nil {
		return fmt.Errorf("no shard took some of the tests: %w", err)
	}
	return nil
}

// runShard runs each batch whose file it is the one to remove.
func runShard(m *testing.M, queue string) error {
	batches, err := os.ReadDir(queue)
	if err != nil {
		return err
	}
	var failure error
	began, timeout := time.Now(), flag.Lookup("test.timeout").Value.(flag.Getter).Get().(time.Duration)
	for _, batch := range batches {
		path := filepath.Join(queue, batch.Name())
		names, err := os.ReadFile(path)
		if err == nil {
			err = os.Remove(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil && timeout > 0 {
			err = flag.Set("test.timeout", max(timeout-time.Since(began), 1).String())
		}
		if err := cmp.Or(err, flag.Set("test.run", "^("+string(names)+")$")); err != nil {
			return err
		}
		if m.Run() != 0 {
			failure = errors.New("FAIL")
		}
	}
	return failure
}
