package topology

import (
	"cmp"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
)

// NewLink returns one of a job's pipelines, with its sites by their addresses.
func NewLink(spec *job.Spec, index int, loaded *mapping.Copy) *Link {
	c := spec.Copies[index]
	l := &Link{Index: index, Spec: c, Mapping: loaded}
	l.Source, l.FromHome = endAt(c.Reader.SQL.Connections[0].Endpoint, c.Follow.SourceName, spec)
	if c.Writer.Kind == job.KindMySQL {
		l.Target, l.ToHome = endAt(c.Writer.SQL.Connections[0].Endpoint, c.Follow.TargetName, spec)
	}
	return l
}

func endAt(at job.Endpoint, name string, spec *job.Spec) (_ End, isHome bool) {
	address := journal.Address(at.URLs[0])
	server, own, _ := strings.Cut(address, "/")
	if slices.ContainsFunc(spec.Endpoints(), func(other *job.Endpoint) bool {
		return job.Apart(at.Site, other.Site) && strings.HasPrefix(journal.Address(other.URLs[0])+"/", server+"/")
	}) {
		server += " at " + at.Site
	}
	isHome = spec.Home != "" && journal.Address(spec.Home) == address && !job.Apart(at.Site, spec.HomeSite)
	return End{Site: server, Own: own, Label: cmp.Or(name, address)}, isHome
}

// Known gives a source the id that its server has as one of targets, in case the reading account may not see it.
func Known(s connector.Site, targets []connector.Site) connector.Site {
	for _, target := range targets {
		if !s.Stored && target.Server == s.Server {
			s.ID, s.Stored = target.ID, target.Stored
		}
	}
	return s
}

// Meet makes e the site that its server has said it is.
func (e *End) Meet(s connector.Site) { e.Site, e.Own, e.Folds = s.ID, s.Own, s.Folds }

// Stamp returns the one for what h writes. had is on the change where h reads it, or nil, and origin is for then.
func (h Hop) Stamp(had *connector.Stamp, origin string, also ...Place) *connector.Stamp {
	s := &connector.Stamp{Origin: origin, Mark: h.Spec.Follow.Mark}
	if had != nil {
		s.Origin = had.Origin
	}
	met := map[Place]bool{}
	for _, p := range append(append(h.Via(had), h.From), also...) {
		if stop := (connector.Stop{Site: p.Site, Database: p.Database, Table: p.Table}); !met[p] {
			if met[p] = true; p.Table == h.To.Table {
				stop.Table = ""
			}
			s.Via = append(s.Via, stop)
		}
	}
	return s
}

// Via returns the places that a change with the stamp, or nil, has been at before h's source.
func (h Hop) Via(had *connector.Stamp) (places []Place) {
	for i := 0; had != nil && i < len(had.Via); i++ {
		stop := had.Via[i]
		places = append(places, Place{stop.Site, job.Name{Database: stop.Database, Table: cmp.Or(stop.Table, h.From.Table)}})
	}
	return places
}

// Marking returns how l's target signs its markers, under a name.
func (l *Link) Marking(name string) connector.Marking {
	follow := l.Spec.Follow
	return connector.Marking{Job: name, From: l.Source.Site, OtterChannel: follow.OtterChannel, OtterTable: job.Name{Database: follow.Requests.Database, Table: "retl_mark"}}
}

// CopyStamp returns the one for rows that l copies or repairs, which do not go back to where its source has them from.
func (m Map) CopyStamp(l *Link, from, to job.Name, origin string) *connector.Stamp {
	h := l.Hop(mapping.Pick{Pair: mapping.Pair{From: from, To: to}})
	if loop := m.Loop(h); !loop.Returns(h) {
		return h.Stamp(nil, origin, loop.Sources(h)...)
	}
	return h.Stamp(nil, origin)
}
