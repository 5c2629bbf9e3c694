package envd

import (
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

const (
	filesystemService = "filesystem.Filesystem/"
	// metadataPrefix keeps a client's keys apart from other programs' attributes.
	metadataPrefix = "e2b."
)

// place is the part of a request that names a path.
type place struct{ Path string }

var errNoPath = invalid("the path is empty")

func (s *server) mountFilesystem() {
	unary(s, filesystemService+"Stat", func(c call, in place) (object, error) {
		info, err := c.Stat(c.ctx, fromHome(in.Path))
		if hint.Is(err, hint.WrongType) { // nothing is beneath a file
			err = hint.WithReason(hint.NoFile, err)
		}
		return object{"entry": entryOf(info)}, err
	})
	unary(s, filesystemService+"MakeDir", func(c call, in place) (object, error) {
		info, err := c.MakeDir(c.ctx, fromHome(in.Path))
		if hint.Is(err, hint.PathExists) { // which clients take to mean that the folder is there
			if there, _ := c.Stat(c.ctx, fromHome(in.Path)); there.Type != "dir" {
				err = invalid("%.200q exists, and is no folder", in.Path)
			}
		}
		return object{"entry": entryOf(info)}, err
	})
	unary(s, filesystemService+"Move", func(c call, in struct{ Source, Destination string }) (object, error) {
		if in.Source == "" || in.Destination == "" {
			return nil, errNoPath
		}
		info, err := c.Move(c.ctx, fromHome(in.Source), fromHome(in.Destination))
		if err != nil && strings.HasSuffix(err.Error(), "cross-device link") { // the guest gives this no reason
			info, err = s.moveAcross(c, fromHome(in.Source), fromHome(in.Destination))
		}
		return object{"entry": entryOf(info)}, err
	})
	unary(s, filesystemService+"Remove", func(c call, in place) (object, error) {
		if in.Path == "" { // it would mean the home
			return nil, errNoPath
		}
		return object{}, c.Remove(c.ctx, fromHome(in.Path))
	})
	unary(s, filesystemService+"ListDir", func(c call, in struct {
		place
		Depth uint32
	}) (object, error) {
		infos, err := c.List(c.ctx, fromHome(in.Path), int(in.Depth))
		entries := make([]entry, len(infos))
		for i, info := range infos {
			entries[i] = entryOf(info)
		}
		return object{"entries": entries}, err
	})
}

// moveAcross moves between mounts, such as /tmp and the home, which on E2B's machines are on one disk.
func (s *server) moveAcross(c call, from, to string) (hutch.FileInfo, error) {
	// The command starts in the home.
	operand := func(name string) string {
		if rest, is := strings.CutPrefix(name, "~"); is {
			name = "." + rest
		}
		return path.Clean(name)
	}
	var said firstBytes
	result, err := s.Client.Exec(c.ctx, c.Name, hutch.Exec{Args: []string{"mv", "-fT", "--", operand(from), operand(to)}, Dir: "~", User: c.User, Stderr: &said})
	if err != nil {
		return hutch.FileInfo{}, err
	} else if result.Status != 0 {
		return hutch.FileInfo{}, unfit("the move to another mount has failed: " + strings.TrimSpace(string(said)))
	}
	return c.Stat(c.ctx, to)
}

// firstBytes keeps as much of what is written as suits an error.
type firstBytes []byte

func (b *firstBytes) Write(data []byte) (int, error) {
	*b = append(*b, data[:min(len(data), 500-len(*b))]...)
	return len(data), nil
}

type entry struct {
	Name          string            `json:"name"`
	Path          string            `json:"path"`
	Type          string            `json:"type,omitempty"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	Modified      time.Time         `json:"modifiedTime"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

func entryOf(info hutch.FileInfo) entry {
	e := entry{
		Name: path.Base(info.Path), Path: info.Path, Size: info.Size, Mode: info.Mode, Owner: info.Owner, Group: info.Group,
		Modified: info.Modified, IsSymlink: info.Link != "", SymlinkTarget: info.Link, Metadata: metadataOf(info),
	}
	mode := fs.FileMode(info.Mode).Perm()
	switch {
	case info.Type == "dir":
		e.Type, mode = "FILE_TYPE_DIRECTORY", mode|fs.ModeDir
	case info.Type == "file":
		e.Type = "FILE_TYPE_FILE"
	case e.IsSymlink: // and leads to neither
		e.Type = "FILE_TYPE_SYMLINK"
	}
	if e.IsSymlink {
		if mode = fs.ModeSymlink | fs.ModePerm; !path.IsAbs(info.Link) {
			e.SymlinkTarget = path.Join(path.Dir(info.Path), info.Link)
		}
	}
	e.Permissions = mode.String()
	return e
}

func metadataOf(info hutch.FileInfo) map[string]string {
	metadata := map[string]string{}
	for name, value := range info.Metadata {
		if key, is := strings.CutPrefix(name, metadataPrefix); is {
			metadata[key] = value
		}
	}
	return metadata
}
