package runner

import (
	"context"
	"fmt"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
)

// What is in this file is for a cluster, and uses the targets of this process's pipelines alone.

// Generation returns the highest that the job has.
func Generation(ctx context.Context, spec *job.Spec, opts bulk.Options) (highest int64, err error) {
	err = eachPipeline(spec, opts, func(c job.Copy, id string) error {
		if c.Follow != nil {
			id = checkpoint.ID(id)
		}
		return withTarget(spec, c, opts, func(target connector.Target) error {
			fence, ok := target.(connector.Fence)
			if !ok {
				return nil
			}
			generation, err := fence.Generation(ctx, id)
			highest = max(highest, generation)
			return err
		})
	})
	return highest, err
}

// Fence claims the job with the token of opts, so that no process with an earlier one can write.
func Fence(ctx context.Context, spec *job.Spec, opts bulk.Options) error {
	return eachPipeline(spec, opts, func(c job.Copy, id string) error {
		ids, opts := []string{id}, opts
		if c.Follow != nil {
			ids = replicate.Claims(id)
		}
		for _, id := range ids {
			err := withTarget(spec, c, opts, func(target connector.Target) error { return target.(connector.Ledger).Claim(ctx, id) })
			if opts.Token = nil; err != nil { // only the first is claimed by token
				return err
			}
		}
		return nil
	})
}

func eachPipeline(spec *job.Spec, opts bulk.Options, use func(c job.Copy, id string) error) error {
	for i, id := range journal.JobIDs(spec) {
		if c := spec.Copies[i]; c.Writer.Database() && opts.Board.Mine(c) {
			if err := use(c, id); err != nil {
				return err
			}
		}
	}
	return nil
}

func withTarget(spec *job.Spec, c job.Copy, opts bulk.Options, use func(connector.Target) error) error {
	target, err := bulk.NewLedger(c, opts.Env(spec, c.Follow))
	if err != nil {
		return fmt.Errorf("writer: %w", err)
	}
	defer target.Close()
	return use(target)
}
