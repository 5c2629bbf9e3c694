package store

import (
	"encoding/json"
	"fmt"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	formatVersion = 1
	// maxDocument has room for the manifest of a few million files.
	maxDocument = 512 << 20
)

// Versioned is the first field of every Document.
type Versioned struct {
	Version int `json:"version"`
}

func (v *Versioned) format() *Versioned { return v }

// Document is what is stored as JSON.
type Document interface{ format() *Versioned }

// Read refuses a document that is damaged, or of a newer format.
func Read(path string, into Document) error {
	data, err := hostpath.ReadFile(path, maxDocument)
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, into)
	switch version := into.format().Version; {
	case version > formatVersion:
		return hint.Wrap(fmt.Errorf("%s was written by a newer hutch (format %d)", path, version), "upgrade hutch")
	case err != nil || version < 1:
		return damaged(path)
	}
	return nil
}

func damaged(path string) error {
	return hint.Wrap(fmt.Errorf("%s is damaged", path), "repair it, or move it away to start afresh")
}

// Write replaces a document in one step.
func Write(path string, doc Document) error { return write(path, doc, hostpath.WriteFile) }

// WriteDurably is Write for what a power cut must not take.
func WriteDurably(path string, doc Document) error { return write(path, doc, hostpath.WriteDurably) }

func write(path string, doc Document, replace func(string, []byte) error) error {
	doc.format().Version = formatVersion
	data, err := json.Marshal(doc)
	if err != nil {
		return err
	}
	if err = replace(path, append(data, '\n')); disk.IsFull(err) {
		return hint.Wrap(err, "free some space, or set HUTCH_HOME to a folder on another disk")
	}
	return err
}
