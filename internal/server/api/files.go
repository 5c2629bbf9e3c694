package api

import (
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/hutch/hutch"
)

// maxFile bounds one that is sent. The sandbox's disk limit holds too.
const maxFile = 16 << 30

// Place is the part of a request that names a path in a sandbox.
type Place struct {
	Named
	Path string `query:"path" required:"true" maxLength:"4096" doc:"A relative one starts at the workspace."`
	User string `query:"user" maxLength:"200"`
}

func (a *api) files(ctx context.Context, at Place) hutch.Files {
	files := a.In(ctx).Client.Files(at.Name)
	files.User = at.User
	return files
}

func (a *api) mountFiles() {
	raw(a, a.operation("GET"+sandbox+"/file", "readFile", "Read a file."), &huma.Response{Description: "OK", Content: anyBytes}, func(w http.ResponseWriter, r *http.Request, in *struct {
		Place
		Offset int64 `query:"offset" minimum:"0"`
	}) error {
		ctx := r.Context()
		defer a.In(ctx).Hold(in.Name)()
		content, err := a.files(ctx, in.Place).Open(ctx, in.Path, in.Offset)
		if err != nil {
			return err
		}
		defer content.Close()
		w.Header().Set("Content-Type", "application/octet-stream")
		if _, err := io.Copy(w, content); err != nil {
			panic(http.ErrAbortHandler) // so that a part is not taken for the whole
		}
		return nil
	})
	takes(a, maxFile, "PUT"+sandbox+"/file", "writeFile", "Make or replace a file, and the folders above it.", func(ctx context.Context, in *struct {
		Place
		Exclusive bool `query:"exclusive" doc:"Fail if it exists."`
	}, body io.Reader) (hutch.FileInfo, error) {
		return a.files(ctx, in.Place).Write(ctx, in.Path, body, hutch.WriteOptions{Exclusive: in.Exclusive})
	})
	acts(a, "DELETE"+sandbox+"/file", "removeFile", "Delete a file, or a folder with all that is in it.", func(ctx context.Context, _ *hutch.Client, in *Place) error {
		return a.files(ctx, *in).Remove(ctx, in.Path)
	})
	answers(a, "GET"+sandbox+"/file/stat", "statFile", "Describe a file.", func(ctx context.Context, _ *hutch.Client, in *Place) (hutch.FileInfo, error) {
		return a.files(ctx, *in).Stat(ctx, in.Path)
	})
	answers(a, "POST"+sandbox+"/file/move", "moveFile", "Rename a file or a folder.", func(ctx context.Context, _ *hutch.Client, in *struct {
		Place
		To string `query:"to" required:"true" maxLength:"4096"`
	}) (hutch.FileInfo, error) {
		return a.files(ctx, in.Place).Move(ctx, in.Path, in.To)
	})
	answers(a, "GET"+sandbox+"/folder", "listFolder", "List a folder.", func(ctx context.Context, _ *hutch.Client, in *struct {
		Place
		Depth int `query:"depth" default:"1" minimum:"1"`
	}) ([]hutch.FileInfo, error) {
		return list(a.files(ctx, in.Place).List(ctx, in.Path, in.Depth))
	})
	streams(a, "GET"+sandbox+"/folder/changes", "watchFolder", "Stream the changes in a folder, after a first item whose op is ready.", func(ctx context.Context, in *struct {
		Place
		Recursive bool `query:"recursive"`
		Describe  bool `query:"describe" doc:"Add each file's info."`
	}, send func(hutch.FileEvent) error) error {
		defer a.In(ctx).Hold(in.Name)()
		return sendAll(a.files(ctx, in.Place).Watch(ctx, in.Path, hutch.WatchOptions{Recursive: in.Recursive, Describe: in.Describe}), send)
	})
	answers(a, "POST"+sandbox+"/folder", "makeFolder", "Make a folder.", func(ctx context.Context, _ *hutch.Client, in *Place) (hutch.FileInfo, error) {
		return a.files(ctx, *in).MakeDir(ctx, in.Path)
	})
}
