package task

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// Source is all that a job is read from. Neither the environment nor a file is among it.
type Source struct {
	Text, Datasources string
	Vars              map[string]string
	Named             map[string]job.Endpoint
	Overrides         map[string]any
	Plugins           []job.Plugin
}

// FileName is what errors call a source's text.
const FileName = "job"

// Options tell onNamed, unless it is nil, which of Named the job uses.
func (s Source) Options(onNamed func(string)) job.Options {
	opts := job.Options{
		Vars: s.Vars, DatasourcesText: s.Datasources, Named: s.Named, OnNamed: onNamed, Overrides: s.Overrides, Plugins: s.Plugins,
		Readers: kinds.Readers(), Writers: kinds.Writers(),
	}
	if s.Datasources != "" {
		opts.Datasources = "datasources"
	}
	opts.Secret = func(origin, name string) (string, error) {
		if value, ok := s.Vars[origin+":"+name]; ok {
			return value, nil
		}
		return "", fmt.Errorf("a job on a server cannot read the server's environment or files: name a data source, or give the job a variable called %q", origin+":"+name)
	}
	return opts
}

// ErrTooLarge is the error of [Weigh].
var ErrTooLarge = errors.New("the job is too large for a server to read: divide it, or use fewer and simpler patterns")

// weigh leaves a job's other faults for the server to find.
func (c *child) weigh() error {
	const largestSpec = 32 << 20
	spec, _, _ := job.Load(FileName, []byte(c.Source.Text), c.Source.Options(nil))
	sent, err := json.Marshal(spec)
	if len(sent) > largestSpec || memoryInUse() > c.Limits.MemoryBytes {
		return ErrTooLarge
	}
	return err
}
