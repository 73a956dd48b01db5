package rowevent

import "github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"

// image is a row before or after a change, cut into its values.
type image struct {
	// columns marks those that the event's images have, and count counts them.
	columns bitmap
	count   int
	cells   []cell
}

type cell struct {
	state state
	data  []byte
}

type state byte

const (
	absent state = iota
	null
	whole
	// diffs are changes to the JSON document of the old image.
	diffs
)

// start reads which columns an event's images have, and counts them.
func (m *image) start(in *field.Reader) int {
	m.columns, m.count = readBitmap(in, len(m.cells)), 0
	for i := 0; i < len(m.cells) && !in.Bad; i++ {
		if m.columns.has(i) {
			m.count++
		}
	}
	return m.count
}

// read takes the next image. partial, if set, has a bit for each JSON column, present or not.
func (m *image) read(in *field.Reader, columns []column, partial bitmap) {
	nulls := readBitmap(in, m.count)
	if in.Bad {
		return
	}
	present, documents := 0, 0
	for i := range columns {
		c, form := &columns[i], whole
		if partial != nil && c.code == codeJSON {
			if partial.has(documents) {
				form = diffs
			}
			documents++
		}
		if !m.columns.has(i) {
			m.cells[i].state = absent
			continue
		}
		switch present++; {
		case nulls.has(present - 1):
			m.cells[i].state = null
		case c.prefix > 0:
			m.cells[i] = cell{form, in.Take(in.Number(c.prefix))}
		default:
			m.cells[i] = cell{form, in.Take(c.width)}
		}
	}
}
