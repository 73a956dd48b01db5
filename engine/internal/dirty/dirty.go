// Package dirty keeps the rows that a run could not deliver, as JSON lines.
package dirty

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/millrace-sync/millrace/hostabi"
)

// formatVersion is in every line.
const formatVersion = 1

// Row is one dirty row, in full.
type Row struct {
	Table string
	// Op is set for a change from a log: "insert", "update", "delete" or "ddl".
	Op string
	// Stage is "reader", "writer" or a plugin's name.
	Stage  string
	Reason string
	Names  []string
	// Values may outnumber Names, as the fields of a ragged line do.
	Values []any
	// Line, if set, is what [Encode] has made of the row in another process, and takes the place of Names and Values.
	Line []byte
}

// Cells returns the Values for a row that is text, with nil for NULL.
func Cells(cells [][]byte) []any {
	values := make([]any, len(cells))
	for i, cell := range cells {
		if cell != nil && utf8.Valid(cell) {
			values[i] = string(cell)
		} else if cell != nil {
			values[i] = binary(cell)
		}
	}
	return values
}

// Values returns the Values for one row of a batch.
func Values(b *hostabi.Batch, row int) []any {
	values := make([]any, len(b.Columns))
	for i := range b.Columns {
		if c := &b.Columns[i]; !c.IsNull(row) {
			values[i] = value(c, row)
		}
	}
	return values
}

func value(c *hostabi.Column, row int) any {
	text := c.Text(nil, row)
	switch c.Type {
	case hostabi.Bytes:
		return binary(text)
	case hostabi.Bool:
		return c.Bool(row)
	case hostabi.Int, hostabi.Uint, hostabi.Float32, hostabi.Float64:
		if f, _ := strconv.ParseFloat(string(text), 64); !math.IsNaN(f) && !math.IsInf(f, 0) {
			return json.Number(text)
		}
	default:
	}
	return string(text)
}

func binary(b []byte) any { return map[string]string{"base64": base64.StdEncoding.EncodeToString(b)} }

// File is a dirty file. It is safe for concurrent use.
type File struct {
	open func() (*os.File, error)

	mu   sync.Mutex
	file *os.File
}

// Open returns a File that adds to the one at path. If it is new, only its owner can read it.
func Open(path string) (*File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("create the dirty file: %w", err)
	}
	return &File{file: file}, nil
}

var plainName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.-]*$`)

// Default returns a File that is named after a job and its start, and comes
// into being with its first row: in the working folder or, failing that, the
// temporary one.
func Default(job string, start time.Time) *File {
	if !plainName.MatchString(job) || utf8.RuneCountInString(job) > 61 {
		job = "job"
	}
	return &File{open: func() (*os.File, error) {
		pattern := job + start.Format("-20060102-150405") + "-*.dirty.jsonl"
		if file, err := os.CreateTemp(".", pattern); err == nil {
			return file, nil
		}
		return os.CreateTemp("", pattern)
	}}
}

// Keep appends a row. It is not buffered, so a crash loses none.
func (f *File) Keep(r Row) error {
	line, err := Encode(r)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		if f.file, err = f.open(); err != nil {
			return fmt.Errorf("keep a dirty row (name a writable file with --dirty): %w", err)
		}
	}
	if _, err := f.file.Write(line); err != nil {
		return fmt.Errorf("keep a dirty row: %w", err)
	}
	return nil
}

// Clear empties the file, so that rows of an earlier run cannot pass for this one's.
func (f *File) Clear() error {
	// Windows cannot truncate through a handle that appends.
	return f.ifRegular("empty", func() error { return os.Truncate(f.file.Name(), 0) })
}

// Sync puts the rows so far on disk.
func (f *File) Sync() error { return f.ifRegular("flush", func() error { return f.file.Sync() }) }

// ifRegular passes over a pipe, a device, and a file that does not exist yet.
func (f *File) ifRegular(action string, do func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		return nil
	}
	info, err := f.file.Stat()
	if err == nil && info.Mode().IsRegular() {
		err = do()
	}
	if err != nil {
		return fmt.Errorf("%s the dirty file: %w", action, err)
	}
	return nil
}

// Path returns the file's name, or "" if it does not exist yet.
func (f *File) Path() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		return ""
	}
	return f.file.Name()
}

// Close closes the file, if it exists.
func (f *File) Close() error {
	if f.file == nil {
		return nil
	}
	return f.file.Close()
}

// Encode returns a row's line. Its columns are in order, which a map would lose.
func Encode(r Row) ([]byte, error) {
	if r.Line != nil {
		return r.Line, nil
	}
	var line bytes.Buffer
	var err error
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	put := func(lead string, v any) {
		line.WriteString(lead)
		err = errors.Join(err, encoder.Encode(v))
		line.Truncate(line.Len() - len("\n"))
	}
	put(`{"version":`, formatVersion)
	put(`,"table":`, r.Table)
	if r.Op != "" {
		put(`,"op":`, r.Op)
	}
	put(`,"stage":`, r.Stage)
	put(`,"reason":`, r.Reason)
	line.WriteString(`,"row":{`)
	used, lead := map[string]bool{}, ""
	for i, v := range r.Values {
		name := ""
		if i < len(r.Names) {
			name = r.Names[i]
		}
		for name == "" || used[name] {
			name += "#" + strconv.Itoa(i+1)
		}
		put(lead, name)
		put(":", v)
		used[name], lead = true, ","
	}
	line.WriteString("}}\n")
	return line.Bytes(), err
}

// Packed returns the row in a form that can go to another process.
func Packed(r Row) (_ Row, err error) {
	r.Line, err = Encode(r)
	r.Names, r.Values = nil, nil
	return r, err
}
