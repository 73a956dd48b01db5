package verify

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/replicate/marker"
	"github.com/millrace-sync/millrace/engine/internal/replicate/topology"
)

// Sites that get each other's changes are compared, and repaired, in the direction of their
// first copy. A difference counts only if no change has been on its way back meanwhile.

// meetSites maps the job's pipelines, which have connected.
func (j *Job) meetSites(ctx context.Context) error {
	targets := make([]connector.Site, len(j.pipelines))
	for i, p := range j.pipelines {
		if target, ok := p.target.(connector.Waypoint); ok {
			var err error
			if targets[i], err = target.Site(ctx); err != nil {
				return j.spec.Within(p.index, err)
			}
		}
	}
	for i, p := range j.pipelines {
		p.link = topology.NewLink(j.spec, p.index, p.mapping)
		p.link.Source.Meet(topology.Known(p.site, targets))
		p.link.Target.Meet(targets[i])
		j.sites = append(j.sites, p.link)
	}
	return nil
}

// compares reports whether a table is compared by way of this pipeline, and notes whether the pipeline must be watched.
func (p *pipeline) compares(pick mapping.Pick) bool {
	h := p.link.Hop(pick)
	loop := p.job.sites.Loop(h)
	if loop == nil && p.job.sites.Looped(h.To) {
		p.job.Log.Warn(fmt.Sprintf("%s is not compared with %s, which also has the rows of other sites: verify that pipeline's own rows by hand", pick.From, h.To.Name))
		return false
	}
	p.watched = p.watched || loop.Returns(h) || !loop.Paired()
	return !loop.Returns(h)
}

// checkQuiet fails if a pipeline that leads back has had anything to apply since it caught up.
func (c *comparison) checkQuiet(ctx context.Context) error {
	for _, p := range c.pipelines {
		if !p.watched || p.state == nil {
			continue
		}
		now, err := p.log.Locate(ctx, job.Start{Now: true})
		if err == nil {
			err = p.load(ctx)
		}
		quiet := err == nil && p.state.Counts.Read == p.planned.Counts.Read
		if quiet {
			quiet, err = p.hasApplied(ctx, now)
		}
		if err != nil {
			return c.spec.Within(p.index, err)
		} else if !quiet {
			return fmt.Errorf("%w, as %s is being written too: sites can be compared only while at most the first one is", errMoved, p.link.Source.Label)
		}
	}
	return nil
}

// passesOn reports whether the marker plugin lets some rows of a transaction through.
func (p *pipeline) passesOn(ctx context.Context, t *connector.Transaction, part *connector.Part) (bool, error) {
	var questions []marker.Question
	for _, pick := range p.picks(part.Table.Name) {
		q := marker.Ask(p.link.Hop(pick), part.Stamp, t.Marks, p.link.Source.Site)
		q.Echo = p.link.FromHome && p.job.sites.Loop(q.Hop) != nil
		questions = append(questions, q)
	}
	kept, err := p.judge.Keeps(ctx, questions)
	return slices.Contains(kept, true), err
}

// marking has a repair's rows stamped as the pipeline's own copies are, so that they are not sent back.
func (p *pipeline) marking() *connector.Marking {
	m := p.link.Marking(p.id + "/repair")
	m.Copied = func(from, to job.Name) *connector.Stamp {
		return p.job.sites.CopyStamp(p.link, from, to, p.link.Source.Site)
	}
	return &m
}
