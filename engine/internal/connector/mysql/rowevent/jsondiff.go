package rowevent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
	"github.com/millrace-sync/millrace/hostabi"
)

// What a diff does at its path.
const (
	diffReplace = iota
	diffInsert
	diffRemove
)

// An absent value would pass for one that has not changed, so there is no exact way on.
var errNoDocument = errors.New("the binlog has only the changes to its JSON, and not the document that they change; " +
	"set binlog_row_value_options to '' or binlog_row_image to FULL, and copy the table again with --restart")

// members are those of an object, in the order of [compareKeys], or of an array.
type members []member

type member struct {
	key   []byte
	value node
}

func compareKeys(m member, key []byte) int {
	return cmp.Or(cmp.Compare(len(m.key), len(key)), bytes.Compare(m.key, key))
}

// appendPatched adds the old image's document as a partial update has left it.
func appendPatched(out *hostabi.Column, old cell, diffs []byte) error {
	if old.state != whole {
		return errNoDocument
	}
	size := len(old.data) + len(diffs)
	e := editor{document: root(old.data), room: size}
	for in := (field.Reader{Rest: diffs}); in.More(); {
		op, path := in.Number(1), in.Counted()
		var value node
		if op != diffRemove {
			value = root(in.Counted())
		}
		if in.Bad || op > diffRemove {
			return errMalformedJSON
		}
		if !e.apply(op, path, value) {
			return fmt.Errorf("the binlog changes its JSON at %.200q, which the document lacks; set binlog_row_value_options to ''", path)
		}
	}
	return appendDocument(out, e.document, size)
}

// editor takes apart only the containers on the paths that it is given.
type editor struct {
	document node
	// room bounds the members taken apart, which overlapping offsets could multiply.
	room int
}

func (e *editor) open(n *node) bool {
	if n.edited != nil {
		return true
	}
	c, ok := n.container()
	if e.room -= int(c.count); !ok || e.room < 0 {
		return false
	}
	list := make(members, c.count)
	for i := range list {
		if list[i].key, list[i].value, ok = c.member(uint64(i)); !ok {
			return false
		}
	}
	n.edited = &list
	return true
}

func (e *editor) apply(op uint64, path []byte, value node) bool {
	path, ok := bytes.CutPrefix(path, []byte("$"))
	at := &e.document
	for ok && len(path) > 0 {
		var l leg
		if l, path, ok = nextLeg(path); !ok {
			return false
		}
		if l.inArray && l.index == 0 && !at.isArray() {
			continue // any other value stands for an array of itself
		}
		if l.inArray && !at.isArray() || !l.inArray && !at.isObject() || !e.open(at) {
			return false
		}
		list := at.edited
		i, found := l.find(*list)
		switch last := len(path) == 0; {
		case last && op == diffInsert && (l.inArray || !found):
			*list = slices.Insert(*list, i, member{l.key, value})
			return true
		case !found:
			return false
		case last && op == diffRemove:
			*list = slices.Delete(*list, i, i+1)
			return true
		}
		at = &(*list)[i].value
	}
	*at = value
	return ok && op != diffRemove
}

// leg is one step of a path.
type leg struct {
	key              []byte
	inArray, fromEnd bool
	index            int
}

// find returns where the leg's member is, or where it would be put.
func (l *leg) find(list members) (i int, found bool) {
	if !l.inArray {
		return slices.BinarySearchFunc(list, l.key, compareKeys)
	}
	if i = l.index; l.fromEnd {
		i = len(list) - 1 - i
	}
	return max(min(i, len(list)), 0), l.index < len(list)
}

var legPattern = regexp.MustCompile(`(?s)^(?:\.("(?:[^"\\]|\\.)*")|\.([^.\["]+)|\[(last-?)?(\d*)\])`)

func nextLeg(path []byte) (l leg, rest []byte, ok bool) {
	m := legPattern.FindSubmatch(path)
	if m == nil {
		return l, nil, false
	}
	var err error
	switch quoted, bare, last, digits := m[1], m[2], m[3], m[4]; {
	case quoted != nil:
		var key string
		err = json.Unmarshal(quoted, &key)
		l.key = []byte(key)
	case bare != nil:
		l.key = bare
	default:
		if l.inArray, l.fromEnd = true, last != nil; string(last) != "last" {
			l.index, err = strconv.Atoi(string(digits))
		}
	}
	return l, path[len(m[0]):], err == nil
}
