package job

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/suggest"
)

// datasources are named connections. Each is read when the job first uses it,
// so the secrets of the others need not be set.
type datasources struct {
	// origins say where the entries come from.
	origins  []string
	entries  map[string]datasource
	resolved map[string]Endpoint
	// named and onNamed are those of [Options].
	named   map[string]Endpoint
	onNamed func(string)
}

type datasource struct {
	node
	refs *references
}

func readDatasources(f *findings, opts Options) (d *datasources, err error) {
	d, path := &datasources{entries: map[string]datasource{}, resolved: map[string]Endpoint{}, named: opts.Named, onNamed: opts.OnNamed}, opts.Datasources
	if opts.Named != nil {
		d.origins = []string{"the server's data sources"}
	}
	if path == "" {
		return d, nil
	}
	text := opts.DatasourcesText
	if text == "" {
		text, err = readText(path)
	}
	if err != nil {
		return nil, err
	}
	root, err := parseYAML(text)
	if err != nil {
		return nil, err
	}
	tree, err := yamlTree(root)
	if err != nil {
		return nil, err
	}
	entries, ok := tree.(map[string]any)
	if block, wrapped := entries["datasources"]; wrapped {
		entries, ok = block.(map[string]any)
	}
	if !ok {
		return nil, errors.New(`the file must give each datasource a name, as in "shop: mysql://user:password@host:3306/shop"`)
	}
	d.origins = append(d.origins, path)
	refs := &references{environ: opts.Environ, secret: opts.Secret, onSecret: opts.OnSecret, dir: filepath.Dir(path)}
	for name, entry := range entries {
		d.entries[name] = datasource{f.root(fmt.Sprintf("%s: %s", path, showKey(name)), entry), refs}
	}
	return d, nil
}

// addInline adds those of a native job, unless the datasources file has their names.
func (d *datasources) addInline(block node, refs *references) {
	entries := block.fields()
	if len(entries) > 0 {
		d.origins = append(d.origins, "the job's datasources")
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entry := datasource{node{block.f, join(block.path, showKey(name)), entries[name]}, refs}
		if entry.parts(); d.entries[name].refs == nil {
			d.entries[name] = entry
		}
	}
}

// parts reads an entry that is a URL, or a map around one.
func (d datasource) parts() (urls []node, user, password, site node) {
	if _, isMap := d.value.(map[string]any); !isMap {
		return []node{d.node}, node{}, node{}, node{}
	}
	return append([]node{d.get("url")}, d.get("standby").items()...), d.get("username"), d.get("password"), d.get("site")
}

var siteName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,63}$`)

// SiteName returns the one spelling of a site's name.
func SiteName(text string) (string, error) {
	if text = strings.TrimSpace(text); !siteName.MatchString(text) {
		return "", errors.New(`must be a site's name: 1 to 63 letters, digits, "-", "_" and "."`)
	}
	return strings.ToLower(text), nil
}

func (d *datasources) has(name string) bool {
	_, own := d.entries[name]
	_, given := d.named[name]
	return own || given
}

// resolve returns the connection that a job names at use.
func (d *datasources) resolve(use node) Endpoint {
	name := use.trimmed()
	if e, ok := d.resolved[name]; ok {
		return e
	}
	if len(d.origins) == 0 {
		use.fail("the datasource %q is not defined; pass --datasources FILE, with a line such as \"%[1]s: mysql://user:password@host:3306/database\"", showKey(name))
		return Endpoint{}
	}
	entry, ok := d.entries[name]
	if given, isNamed := d.named[name]; !ok && isNamed {
		if d.onNamed != nil {
			d.onNamed(name)
		}
		return Endpoint{slices.Clone(given.URLs), given.User, given.Password, given.Site}
	} else if !ok {
		names := slices.Concat(slices.Sorted(maps.Keys(d.entries)), slices.Sorted(maps.Keys(d.named)))
		for i := range names {
			names[i] = showKey(names[i])
		}
		use.fail("the datasource %q is not in %s%s, which has: %s", showKey(name), strings.Join(d.origins, " or "), suggest.Hint(name, names), cmp.Or(strings.Join(abridge(names), ", "), "none"))
		return Endpoint{}
	}
	urls, user, password, site := entry.parts()
	e := Endpoint{User: entry.refs.replace(user, false), Password: entry.refs.replace(password, false)}
	if !site.blank() {
		var err error
		if e.Site, err = SiteName(entry.refs.replace(site, false)); err != nil {
			site.fail("%v", err)
		}
	}
	faults := len(use.f.errs)
	for _, n := range urls {
		e.URLs = append(e.URLs, strings.TrimSpace(entry.refs.replace(n.required(), true)))
	}
	if len(use.f.errs) > faults {
		e.URLs = nil
	}
	d.resolved[name] = e
	return e
}
