package replicate

import (
	"cmp"
	"context"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/replicate/topology"
)

// This file learns which sites a job's pipelines join, and refuses those that would loop or drift apart.

// identify asks both servers what they are.
func (p *pipeline) identify(ctx context.Context) (err error) {
	if err := p.source.Check(ctx); err != nil {
		return err
	}
	if p.from, err = p.source.Identify(ctx); err == nil && p.waypoint != nil {
		p.to, err = p.waypoint.Site(ctx)
	}
	return err
}

// meetSites gives the job's map the sites' own ids, in place of their addresses.
func (j *Job) meetSites() error {
	var fed []bool
	for _, p := range j.pipelines {
		fed = append(fed, j.sites.Feeds(p.link))
	}
	for _, p := range j.pipelines {
		p.from = j.known(p.from)
		p.link.Source.Meet(p.from)
		p.link.Target.Meet(p.to)
	}
	for i, p := range j.pipelines {
		if !p.mine() {
			continue
		} else if err := p.checkSites(fed[i]); err != nil {
			return j.spec.Within(p.index, err)
		}
	}
	return j.sites.Check()
}

func (j *Job) known(s connector.Site) connector.Site {
	var targets []connector.Site
	for _, p := range j.pipelines {
		targets = append(targets, p.to)
	}
	return topology.Known(s, targets)
}

// label returns what people call a site.
func (j *Job) label(id string) string {
	for _, l := range j.sites {
		if l.Source.Site == id {
			return l.Source.Label
		}
	}
	return id
}

// checkSites is for once every pipeline has its sites. declared says that the job's own addresses show its source to be fed.
func (p *pipeline) checkSites(declared bool) error {
	source, target := p.link.Source.Label, p.link.Target.Label
	fedBack := p.wayBack().Jobs != nil
	for _, other := range p.job.pipelines {
		if other.to.ID == p.to.ID && other.to.Server != p.to.Server {
			return fmt.Errorf("%s and %s have one site id, as copies of a server do, and would pass for each other: on one of them, run %s", target, other.link.Target.Label, p.to.Renaming)
		}
		fedBack = fedBack || other != p && other.from.ID == p.to.ID && other.to.ID == p.from.ID
	}
	const unmarked = "markers would not reach the binlog of %s, so changes that pipelines write there would pass for its own: %s"
	switch {
	case p.from.Hides != "" && (len(p.from.Feeders) > 0 || p.job.sites.Feeds(p.link)):
		return fmt.Errorf(unmarked, source, p.from.Hides)
	case p.to.Hides != "" && fedBack:
		return fmt.Errorf(unmarked, target, p.to.Hides)
	case p.to.Unlogged && fedBack && (p.link.FromHome || p.link.ToHome):
		return fmt.Errorf(unmarked, target, "active-active sync needs them, so do not turn sql_log_bin off")
	case fedBack && !declared && p.to.ID != p.from.ID:
		p.log.Info(fmt.Sprintf("%s has changes from the site %s, which is %s, and they are not sent back. If that is only a copy of their site, run there: %s", source, p.to.ID, target, p.to.Renaming))
	}
	if fedBack && p.from.Server != p.to.Server && p.link.Precedes(p.opposite()) {
		p.warnOfCounters(p.link.Source.Label, p.from, p.link.Target.Label, p.to)
	}
	for _, other := range p.job.pipelines[:slices.Index(p.job.pipelines, p)] {
		if p.link.ToHome && other.link.ToHome && p.from.Server != other.from.Server {
			p.warnOfCounters(other.link.Source.Label, other.from, source, p.from)
		}
	}
	return nil
}

// wayBack returns the jobs that have written the target's changes to the source.
func (p *pipeline) wayBack() connector.Feeders {
	if p.to.ID == "" {
		return connector.Feeders{}
	}
	return p.from.Feeders[p.to.ID]
}

// opposite returns the link that goes the other way between the same sites, or one that comes after all others.
func (p *pipeline) opposite() *topology.Link {
	for _, l := range p.job.sites {
		if l.Source.Site == p.to.ID && l.Target.Site == p.from.ID {
			return l
		}
	}
	return &topology.Link{Index: len(p.job.spec.Copies)}
}

// warnOfCounters is for two sites that get each other's rows.
func (p *pipeline) warnOfCounters(first string, a connector.Site, second string, b connector.Site) {
	common := new(big.Int).GCD(nil, nil, big.NewInt(int64(a.Step)), big.NewInt(int64(b.Step))).Int64()
	if common == 0 || int64(a.Offset-b.Offset)%common == 0 {
		p.warnOnce(fmt.Sprintf("the auto-increment ranges of %s (increment %d, offset %d) and %s (increment %d, offset %d) overlap, so both may give one id to different rows: "+
			"give all sites one auto_increment_increment, of at least their number, and each its own auto_increment_offset", first, a.Step, a.Offset, second, b.Step, b.Offset))
	}
}

// findOrigin is for the start of each attempt, since a source that has stored no id has another after a failover.
func (p *pipeline) findOrigin(ctx context.Context) (err error) {
	if !p.from.Stored {
		now, err := p.source.Identify(ctx)
		if err != nil {
			return err
		}
		p.here = new(*p.link)
		p.here.Source.Site = p.job.known(now).ID
	}
	if p.origin = p.state.Pipeline.Origin; p.from.Stored {
		p.origin = p.from.ID
	}
	return nil
}

// place finds where a route is among the sites.
func (p *pipeline) place(r *route) {
	r.hop = p.link.Hop(r.pick)
	r.loop, r.tableKey = p.job.sites.Loop(r.hop), tableKey(r.hop.To)
	if r.returns = r.loop.Returns(r.hop); r.loop != nil && p.link.FromHome {
		r.role = fromHome
	} else if r.loop != nil && p.link.ToHome {
		r.role = toHome
	}
	if p.here != nil {
		r.hop = p.here.Hop(r.pick)
	}
}

// checkRoute refuses a table that would loop or drift apart.
func (p *pipeline) checkRoute(r *route) error {
	if r.hop.From == r.hop.To && p.from.Server != p.to.Server && p.from.Stored {
		return fmt.Errorf("the source and the target have one site id, as copies of a server do, and would pass for each other: on the target, run %s", p.to.Renaming)
	} else if err := cmp.Or(r.loop.Check(), p.job.sites.CheckCase(r.hop)); err != nil || r.Route == nil {
		return err
	}
	const (
		leave    = ", or leave it out of the job"
		unmarked = "%s has no transactions, so its changes are logged without their markers and would loop: ALTER TABLE it to ENGINE = InnoDB" + leave
	)
	switch back := p.wayBack(); {
	case r.source.Irrevocable && r.loop != nil:
		return fmt.Errorf(unmarked, r.pick.From)
	case r.source.Irrevocable && back.Jobs != nil && p.to.ID != p.from.ID:
		return fmt.Errorf(unmarked+". The way back has been taken by %s: if none of that will run again, run on %s: %s", r.pick.From, strings.Join(back.Jobs, ", "), p.link.Source.Label, back.Removal)
	case r.role == bystander:
	case len(r.source.Key) == 0:
		return fmt.Errorf("%s has no key, so a row that two sites change cannot be told: give it a primary key%s", r.pick.From, leave)
	case p.from.Partial:
		return fmt.Errorf("active-active sync needs whole rows in the binlog of %s: SET GLOBAL binlog_row_image = FULL, write that in the option file too, and have applications connect anew", p.link.Source.Label)
	case !r.Intact():
		return fmt.Errorf("plugins change the values of %s, so its sites could not end up equal: let them only read it%s", r.pick.From, leave)
	}
	return nil
}

// checkOtter finds the table that otter_channel writes to.
func (p *pipeline) checkOtter(ctx context.Context) error {
	if p.options.OtterChannel == 0 {
		return nil
	}
	there, err := p.exists(ctx, p.marking.OtterTable)
	if err == nil && !there {
		return fmt.Errorf("otter_channel needs Otter's table %s in the target: create it, or name its database in `requests`", p.marking.OtterTable)
	}
	return err
}

// copyStamp is [connector.Marking.Copied].
func (p *pipeline) copyStamp(from, to job.Name) *connector.Stamp {
	stamp := p.job.sites.CopyStamp(p.link, from, to, p.origin)
	if stamp.Seen = seenAt(p.state.Position); p.here != nil {
		stamp.Via[0].Site = p.here.Source.Site
	}
	return stamp
}
