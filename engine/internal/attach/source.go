package attach

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// tick is the coarsest step of the clock that a kernel stamps files with.
const tick = 10 * time.Millisecond

// ErrAgain says that a copy was disturbed, and that another may succeed.
var ErrAgain = errors.New("changed while it was copied")

// Info is what travels with a file's bytes.
type Info struct {
	Size     int64
	Modified time.Time
	Mode     fs.FileMode
}

func infoOf(stat fs.FileInfo) Info { return Info{stat.Size(), stat.ModTime(), stat.Mode().Perm()} }

func (i Info) same(other Info) bool { return i.Size == other.Size && i.Modified.Equal(other.Modified) }

// Source reads files under one folder. It is safe for concurrent use.
type Source struct{ root *os.Root }

// OpenSource opens a folder, which must exist.
func OpenSource(folder string) (*Source, error) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, fmt.Errorf("files.from: %w; name a folder that this machine can read", err)
	}
	return &Source{root}, nil
}

// Close lets go of the folder.
func (s *Source) Close() error { return s.root.Close() }

// Stat describes a regular file. Anything else at name, or nothing, is a [Fault].
func (s *Source) Stat(name string) (Info, error) {
	if _, err := clean(name); err != nil {
		return Info{}, err
	}
	stat, err := s.root.Stat(name)
	if err != nil {
		return Info{}, unreadable(err, name)
	} else if !stat.Mode().IsRegular() {
		return Info{}, irregular(name, "source")
	}
	return infoOf(stat), nil
}

func unreadable(err error, name string) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return &Fault{Path: name, Reason: "is not in the source folder", Missing: true}
	}
	return blame(err, name, "source")
}

// Open reads the file that [Source.Stat] has described as info. The reader fails in
// place of ending if the file is no longer that, so what reaches its end is one version.
func (s *Source) Open(name string, info Info) (io.ReadCloser, error) { return s.OpenAt(name, info, 0) }

// OpenAt is Open for the rest of a file, from an offset on.
func (s *Source) OpenAt(name string, info Info, offset int64) (io.ReadCloser, error) {
	if _, err := clean(name); err != nil {
		return nil, err
	}
	// A write in the same tick as the last would leave the time as it is, and never be noticed.
	if age := time.Since(info.Modified); age >= 0 {
		time.Sleep(tick - age)
	}
	// If a pipe has taken the file's place, a plain open would wait for its writer.
	file, err := s.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, unreadable(err, name)
	}
	v := &version{file: file, info: info}
	if err = v.check(); err == nil {
		v.read, err = file.Seek(offset, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return v, nil
}

// version reads a file for as long as it is as info says.
type version struct {
	file *os.File
	info Info
	read int64
}

func (v *version) check() error {
	stat, err := v.file.Stat()
	if err == nil && (!stat.Mode().IsRegular() || !infoOf(stat).same(v.info)) {
		return ErrAgain
	}
	return err
}

func (v *version) Read(p []byte) (int, error) {
	n, err := v.file.Read(p)
	ended := errors.Is(err, io.EOF)
	if v.read += int64(n); v.read > v.info.Size || ended && v.read < v.info.Size {
		return n, ErrAgain
	}
	if ended {
		if err := v.check(); err != nil {
			return n, err
		}
	}
	return n, err
}

func (v *version) Close() error { return v.file.Close() }
