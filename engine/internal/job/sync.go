package job

import (
	"math"
	"unicode/utf8"
)

// SyncMark is the built-in plugin that judges markers.
const SyncMark = "sync-mark"

// longestMark is what Otter's table of markers holds.
const longestMark = 128

// readSync reads the keys of a pipeline that matter where changes pass through several sites.
func (l *loader) readSync(p following, f *Follow, target end) {
	mark, marker, channel := p.get("mark"), p.get("marker"), p.get("otter_channel")
	if f == nil {
		return
	}
	f.SourceName, f.TargetName = l.datasourceName(p.node.get("from")), l.datasourceName(p.node.get("to"))
	if f.Mark = mark.trimmed(); utf8.RuneCountInString(f.Mark) > longestMark {
		mark.fail("has more than %d characters; choose a shorter one", longestMark)
	}
	if marker.value != nil {
		f.Marker = l.nativePlugin(marker)
	}
	if f.OtterChannel = channel.integer(0, 1, math.MaxInt32); f.OtterChannel != 0 && target.kind != "" && target.kind != KindMySQL {
		channel.fail("is for one direction of a two-way link, and so needs MySQL or MariaDB as the target")
	}
}

func (l *loader) datasourceName(n node) string {
	if name, _ := n.value.(string); l.sources.has(name) {
		return name
	}
	return ""
}

// readHome reads the keys of an active-active job.
func (l *loader) readHome(root node, spec *Spec) {
	home, late := root.get("home"), root.get("late_echo")
	if home.value == nil {
		if late.value != nil {
			late.fail(`is for active-active sync; name a site with "home", or remove this key`)
		}
		return
	}
	if site := l.database(home, reading); site.kind == KindMySQL {
		spec.Home, spec.HomeSite = site.URLs[0], site.Site
	} else if site.kind != "" {
		home.fail("must be a MySQL or MariaDB site, and this one is %s", site.kind)
	}
	spec.LateEcho = late.duration()
}

// Sample returns the name of a table that the rule would pick, if one can be made up.
func (r *TableRule) Sample(own string) (Name, bool) {
	from, err := parsePattern(r.From)
	if err != nil {
		return Name{}, false
	}
	name := from.fill(Name{Database: "any_database", Table: "any_table"}, match{})
	if from.database == nil {
		name.Database = own
	}
	_, ok := r.Match(own, name)
	return name, ok
}
