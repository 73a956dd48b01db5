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

// Carriers has a Carrier for each different transfer of a pipeline's rules.
type Carriers map[job.FileTransfer]*Carrier

// Check refuses the folders of rules that cannot serve. It changes nothing.
func Check(ctx context.Context, pipeline job.Copy, sites FarFolders) error {
	for _, transfer := range transfers(pipeline.Tables) {
		from, err := checkSource(ctx, transfer.From, farFolder(sites, pipeline, transfer))
		if err != nil {
			return err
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

// checkSource describes a folder, unless it is far.
func checkSource(ctx context.Context, folder string, far FarFolder) (os.FileInfo, error) {
	if far != nil {
		return nil, errors.Join(far.Check(ctx), far.Close())
	}
	source, err := OpenSource(folder)
	if err != nil {
		return nil, err
	}
	from, err := source.root.Stat(".")
	if err := errors.Join(err, source.Close()); err != nil {
		return nil, fmt.Errorf("files.from: %s: %w", folder, err)
	}
	return from, nil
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
func Open(_ context.Context, pipeline job.Copy, sites FarFolders, owner string, log *slog.Logger, count func(Counts)) (Carriers, error) {
	all := Carriers{}
	for _, transfer := range transfers(pipeline.Tables) {
		c := &Carrier{options: transfer, far: farFolder(sites, pipeline, transfer), threads: semaphore.NewWeighted(int64(transfer.Threads)), log: log, count: count}
		var err error
		if all[transfer] = c; c.far == nil {
			c.source, err = OpenSource(transfer.From)
		}
		if err == nil {
			c.target, err = OpenTarget(transfer.To, owner)
		}
		if err != nil {
			all.Close()
			return nil, err
		}
	}
	return all, nil
}

// Close lets go of the folders, which have nothing left to flush.
func (all Carriers) Close() {
	for _, c := range all {
		if c.far != nil {
			_ = c.far.Close()
		} else if c.source != nil {
			_ = c.source.Close()
		}
		if c.target != nil {
			_ = c.target.Close()
		}
	}
}
