package job

import (
	"cmp"
	"slices"
)

// Site returns where a cluster runs a pipeline's plugins and writer: near its target or, if that has no site, near its source. "" is anywhere.
func (c Copy) Site() string { return cmp.Or(c.Writer.Site(), c.Reader.Site()) }

// Sites returns those of the job's pipelines, each once and in order. The first is that of a run's owner, and takes the pipelines that have none.
func (s *Spec) Sites() (sites []string) {
	for _, c := range s.Copies {
		if site := c.Site(); site != "" && !slices.Contains(sites, site) {
			sites = append(sites, site)
		}
	}
	return sites
}

// Apart reports whether two sites are known to differ. One address may then mean a different server at each.
func Apart(a, b string) bool { return a != "" && b != "" && a != b }

// Carries reports whether files travel with any of its rows.
func (c Copy) Carries() bool {
	return slices.ContainsFunc(c.Tables, func(r TableRule) bool { return r.Files != nil })
}

// OnDisk reports whether it names files, beside plugins and certificates.
func (c Copy) OnDisk() bool { return c.Reader.OnDisk() || c.Writer.OnDisk() || c.Carries() }
