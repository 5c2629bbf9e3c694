package envd

import (
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/hub"
)

// maxParts bounds those of one upload.
const maxParts = 10_000

func (s *server) mountTransfers() {
	s.plain(hub.Route{Pattern: "GET /files", Authenticate: s.bySignatureOrToken("read")}, download)
	s.plain(hub.Route{Pattern: "POST /files", Authenticate: s.bySignatureOrToken("write"), MaxBody: maxUpload}, upload)
}

func download(w http.ResponseWriter, r *http.Request, v visit) error {
	name, status := fromHome(r.URL.Query().Get("path")), http.StatusOK
	var first, length, size int64
	// Without a validator to compare, If-Range can only mean the whole.
	if asked := r.Header.Get("Range"); asked != "" && r.Header.Get("If-Range") == "" {
		info, err := v.Stat(r.Context(), name)
		if err != nil {
			return err
		}
		var valid bool
		if size = info.Size; info.Type == "file" {
			first, length, valid = parseRange(asked, size)
		}
		if valid && length <= 0 {
			w.Header().Set("Content-Range", fmt.Sprint("bytes */", size))
			return faultf(http.StatusRequestedRangeNotSatisfiable, "the file has only %d bytes", size)
		} else if valid {
			status = http.StatusPartialContent
		}
	}
	file, err := v.Open(r.Context(), name, first)
	if err != nil {
		return err
	}
	defer file.Close()
	content, header := io.Reader(file), w.Header()
	if status == http.StatusPartialContent {
		content = io.LimitReader(file, length)
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, first+length-1, size))
		header.Set("Content-Length", fmt.Sprint(length))
	}
	// Never a page, since this is the dashboard's origin.
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	header.Set("Accept-Ranges", "bytes")
	if w.WriteHeader(status); r.Method == http.MethodHead {
		return nil
	}
	if _, err := io.Copy(w, content); err != nil {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
	return nil
}

// parseRange knows only a single one. HTTP lets a server answer any other with the whole file.
func parseRange(asked string, size int64) (first, length int64, valid bool) {
	span, inBytes := strings.CutPrefix(asked, "bytes=")
	fromText, toText, hasDash := strings.Cut(span, "-")
	from, fromErr := strconv.ParseUint(fromText, 10, 62)
	to, toErr := strconv.ParseUint(toText, 10, 62)
	switch {
	case !inBytes || !hasDash:
	case fromText == "" && toErr == nil:
		length = min(int64(to), size)
		return size - length, length, true
	case fromErr == nil && toText == "":
		return int64(from), size - int64(from), true
	case fromErr == nil && toErr == nil && from <= to:
		return int64(from), min(int64(to)+1, size) - int64(from), true
	}
	return 0, 0, false
}

func upload(w http.ResponseWriter, r *http.Request, v visit) error {
	metadata, err := metadataIn(r.Header)
	if err != nil {
		return err
	}
	body, err := decompressed(w, r)
	if err != nil {
		return err
	}
	var written []object
	write := func(name string, content io.Reader) error {
		if name == "" {
			return invalid("the file has no path; give it in the query, or as the filename of its part")
		}
		info, err := v.Write(r.Context(), fromHome(name), clientsBytes{content}, hutch.WriteOptions{Metadata: metadata})
		file := object{"name": path.Base(info.Path), "path": info.Path, "type": "file"}
		if kept := metadataOf(info); len(kept) > 0 {
			file["metadata"] = kept
		}
		written = append(written, file)
		return err
	}
	named := r.URL.Query().Get("path")
	switch mediaType, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType {
	case "application/octet-stream":
		err = write(named, body)
	case "multipart/form-data":
		err = eachFile(multipart.NewReader(body, params["boundary"]), func(filename string, content io.Reader) error {
			if named != "" && len(written) > 0 {
				return invalid("the path in the query is for one file; leave it out to send several")
			}
			return write(cmp.Or(named, filename), content)
		})
	default:
		err = invalid("send files as multipart/form-data or application/octet-stream")
	}
	if err == nil && len(written) == 0 {
		err = invalid(`the form has no part named "file"`)
	}
	if err == nil {
		writeJSON(w, http.StatusOK, written)
	}
	return err
}

func decompressed(w http.ResponseWriter, r *http.Request) (io.Reader, error) {
	switch strings.ToLower(r.Header.Get("Content-Encoding")) {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		plain, err := gzip.NewReader(r.Body)
		return http.MaxBytesReader(w, plain, maxUpload), unreadable(err)
	}
	return nil, invalid("the Content-Encoding can only be gzip")
}

func eachFile(form *multipart.Reader, do func(filename string, content io.Reader) error) error {
	for range maxParts + 1 {
		part, err := form.NextRawPart()
		if err == io.EOF { // a wrapped one is a form that breaks off
			return nil
		} else if err != nil {
			return unreadable(err)
		}
		// Not FileName, which drops the folders.
		if _, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")); params["name"] == "file" {
			if err := do(formEscapes.Replace(params["filename"]), part); err != nil {
				return err
			}
		}
	}
	return invalid("a form has at most %d parts", maxParts)
}

// formEscapes undoes what HTML's forms, and so both clients, do to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

// clientsBytes tells a bad upload from a failure of the sandbox's.
type clientsBytes struct{ io.Reader }

func (c clientsBytes) Read(into []byte) (int, error) {
	n, err := c.Reader.Read(into)
	if !errors.Is(err, io.EOF) {
		err = unreadable(err)
	}
	return n, err
}

// metadataIn is never nil, since an upload without any clears the file's.
func metadataIn(header http.Header) (map[string]string, error) {
	metadata := map[string]string{}
	for name, values := range header {
		key, is := strings.CutPrefix(strings.ToLower(name), "x-metadata-")
		if !is {
			continue
		}
		if key == "" || strings.ContainsFunc(values[0], func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, invalid("the metadata %.40q needs a key, and a value in printable ASCII", key)
		}
		metadata[metadataPrefix+key] = values[0]
	}
	return metadata, nil
}
