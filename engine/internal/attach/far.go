package attach

import (
	"context"
	"io"

	"github.com/millrace-sync/millrace/engine/internal/job"
)

// FarFolders reads folders by way of workers at other sites. It is nil but on a cluster.
type FarFolders interface {
	// Far reports whether a site is another than this process's.
	Far(site string) bool
	// Folder connects to nothing.
	Folder(site, path string) FarFolder
}

// FarFolder is a [Source] at another site. It is safe for concurrent use. Its errors may be
// those of a lost connection, after which the same call can be made again.
type FarFolder interface {
	// Check fails unless the folder can be read.
	Check(ctx context.Context) error
	// Stat has an entry for each of names.
	Stat(ctx context.Context, names []string) (map[string]Sighting, error)
	// Open leaves its errors to the reader.
	Open(ctx context.Context, name string, info Info) io.ReadCloser
	io.Closer
}

// Sighting is what [Source.Stat] has said.
type Sighting struct {
	Info Info
	Err  error
}

// farFolder returns nil if a pipeline's source is at this site.
func farFolder(sites FarFolders, pipeline job.Copy, transfer job.FileTransfer) FarFolder {
	if site := pipeline.Reader.Site(); sites != nil && sites.Far(site) {
		return sites.Folder(site, transfer.From)
	}
	return nil
}

// survey looks at all of names in one round trip if their folder is far, and otherwise at none.
func (c *Carrier) survey(ctx context.Context, names []string) (map[string]Sighting, error) {
	if c.far == nil {
		return nil, nil
	}
	return c.far.Stat(ctx, names)
}

// stat describes a source file, as a survey has seen it if it has.
func (c *Carrier) stat(ctx context.Context, name string, seen map[string]Sighting) (info Info, err error) {
	if c.far == nil {
		return c.source.Stat(name)
	} else if seen == nil {
		if seen, err = c.far.Stat(ctx, []string{name}); err != nil {
			return info, err
		}
	}
	return seen[name].Info, seen[name].Err
}

func (c *Carrier) open(ctx context.Context, name string, info Info) (io.ReadCloser, error) {
	if c.far == nil {
		return c.source.Open(name, info)
	}
	return c.far.Open(ctx, name, info), nil
}
