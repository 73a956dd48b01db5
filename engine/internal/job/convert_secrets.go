package job

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

type namedEndpoint struct {
	name string
	Endpoint
}

func (e Endpoint) equal(other Endpoint) bool {
	return slices.Equal(e.URLs, other.URLs) && e.User == other.User && e.Password == other.Password && e.Site == other.Site
}

// datasourceName returns the output's name for a connection: the one that it has
// in the datasources file, or else one made of stem.
func (c *converter) datasourceName(e Endpoint, stem string) string {
	if i := slices.IndexFunc(c.endpoints, func(known namedEndpoint) bool { return known.equal(e) }); i >= 0 {
		return c.endpoints[i].name
	}
	name := unused(stem, func(name string) bool {
		return c.sources.has(name) || slices.ContainsFunc(c.endpoints, func(known namedEndpoint) bool { return known.name == name })
	})
	for _, given := range slices.Sorted(maps.Keys(c.sources.resolved)) {
		if c.sources.resolved[given].equal(e) {
			name = given
			break
		}
	}
	c.endpoints = append(c.endpoints, namedEndpoint{name, e})
	return name
}

func unused(stem string, taken func(string) bool) string {
	name := stem
	for i := 2; taken(name); i++ {
		name = fmt.Sprintf("%s_%d", stem, i)
	}
	return name
}

func (c *converter) datasource(e namedEndpoint) any {
	var urls []verbatim
	for _, text := range e.URLs {
		var safe verbatim
		at := 0
		for _, span := range secretSpans(text) {
			safe += c.escape(text[at:span[0]]) + c.urlSecret(text, text[span[0]:span[1]], e.name)
			at = span[1]
		}
		urls = append(urls, safe+c.escape(text[at:]))
	}
	if len(urls) == 1 && e.User == "" && e.Password == "" && e.Site == "" {
		return urls[0]
	}
	password := c.secretReference(e.Password, e.name+"_password", "the password of "+cmp.Or(e.User, "the user")+" at "+Redact(e.URLs[0]))
	return entries{{"url", urls[0]}, {"standby", urls[1:]}, {"username", e.User}, {"password", password}, {"site", e.Site}}
}

// urlSecret returns what stands in the place of a secret in the URL text.
func (c *converter) urlSecret(text, secret, stem string) verbatim {
	if plain, err := url.PathUnescape(secret); err == nil && !db2Properties.MatchString(text) {
		secret = plain
	}
	return c.secretReference(secret, stem+"_password", "what *** stands for in "+Redact(text)+", without any %-encoding")
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]+`)

// secretReference returns what stands in a secret's place. Equal secrets share a variable.
func (c *converter) secretReference(secret, stem, what string) verbatim {
	if secret == "" || c.isVariable(secret) {
		return c.escape(secret)
	}
	if c.secrets[secret] == "" {
		stem = strings.TrimLeft(notInVariable.ReplaceAllString(strings.ToUpper(stem), "_"), "_0123456789")
		taken := slices.Collect(maps.Values(c.secrets))
		c.secrets[secret] = unused(stem, func(name string) bool {
			_, inUse := lookupEnv(c.opts.Environ, name)
			return slices.Contains(taken, name) || inUse && c.isNative()
		})
		c.note("set the environment variable %s to %s", c.secrets[secret], what)
	}
	return verbatim("${env:" + c.secrets[secret] + "}")
}

// secretConfigKey has to guess, since what a plugin declares as secret is in its module.
var secretConfigKey = regexp.MustCompile(`(?i)(pass(word|wd|phrase)?|pwd|secret|token|key|salt|credential)s?$`)

// config returns a plugin's config without its secrets.
func (c *converter) config(use string, config map[string]any) any {
	plugin := strings.TrimSuffix(path.Base(use), ".wasm")
	var hide func(key string, value any, secret bool) any
	hide = func(key string, value any, secret bool) any {
		switch v := value.(type) {
		case nil, bool:
			return v
		case map[string]any:
			fields := map[string]any{}
			for _, key := range slices.Sorted(maps.Keys(v)) {
				fields[key] = hide(key, v[key], secret || secretConfigKey.MatchString(key))
			}
			return fields
		case []any:
			list := make([]any, len(v))
			for i := range v {
				list[i] = hide(key, v[i], secret)
			}
			return list
		}
		if secret {
			return c.secretReference(fmt.Sprint(value), plugin+"_"+key, fmt.Sprintf("the %s in the config of the plugin %s", showKey(key), use))
		}
		return value
	}
	return hide("", config, false)
}
