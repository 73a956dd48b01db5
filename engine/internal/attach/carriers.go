package attach

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"golang.org/x/sync/semaphore"

	"github.com/millrace-sync/millrace/engine/internal/job"
)

// FarFolders reads folders by way of workers at other sites. It is nil but on a cluster.
type FarFolders interface {
	Far(site string) bool
}

// Carriers has a Carrier for each different transfer of a pipeline's rules.
type Carriers map[job.FileTransfer]*Carrier

// Check refuses the folders of rules that cannot serve. It changes nothing.
func Check(_ context.Context, pipeline job.Copy, _ FarFolders) error {
	for _, transfer := range transfers(pipeline.Tables) {
		source, err := OpenSource(transfer.From)
		if err != nil {
			return err
		}
		from, err := source.root.Stat(".")
		if err := errors.Join(err, source.Close()); err != nil {
			return fmt.Errorf("files.from: %s: %w", transfer.From, err)
		}
		switch to, err := os.Stat(transfer.To); {
		case err != nil: // it is created, or else that says what is wrong
		case !to.IsDir():
			return fmt.Errorf("files.to: %s is no folder; name one", transfer.To)
		case os.SameFile(from, to):
			return fmt.Errorf("files.to: %s is the same folder as files.from; name another, or remove files", transfer.To)
		}
	}
	return nil
}

func transfers(rules []job.TableRule) (all []job.FileTransfer) {
	seen := map[job.FileTransfer]bool{}
	for _, rule := range rules {
		if rule.Files != nil && !seen[rule.Files.FileTransfer] {
			all, seen[rule.Files.FileTransfer] = append(all, rule.Files.FileTransfer), true
		}
	}
	return all
}

// Open opens the folders of rules. owner is the same in each run of a pipeline, and differs
// between pipelines. count is told, from any goroutine, what becomes of files.
func Open(_ context.Context, pipeline job.Copy, _ FarFolders, owner string, log *slog.Logger, count func(Counts)) (Carriers, error) {
	all := Carriers{}
	for _, transfer := range transfers(pipeline.Tables) {
		source, err := OpenSource(transfer.From)
		if err != nil {
			all.Close()
			return nil, err
		}
		target, err := OpenTarget(transfer.To, owner)
		if err != nil {
			all.Close()
			return nil, errors.Join(err, source.Close())
		}
		all[transfer] = &Carrier{options: transfer, source: source, target: target, threads: semaphore.NewWeighted(int64(transfer.Threads)), log: log, count: count}
	}
	return all, nil
}

// Close lets go of the folders, which have nothing left to flush.
func (all Carriers) Close() {
	for _, c := range all {
		_, _ = c.source.Close(), c.target.Close()
	}
}
