package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
)

// source returns a stored image as it came.
func (s Store) source(record Record) (from source, err error) {
	for _, layer := range record.Layers {
		path := s.path(blobsDir, hexOf(layer.Blob))
		info, err := os.Stat(path)
		if err != nil {
			return from, err
		}
		from.layers = append(from.layers, sourceLayer{layer.Blob, info.Size(), func() (io.ReadCloser, error) { return os.Open(path) }})
	}
	from.config, err = os.ReadFile(s.path(blobsDir, hexOf(record.ID)))
	return from, err
}

// export writes a docker archive with one tag. It declares no volumes: Docker would keep
// what is written there apart from the root, where it is neither counted nor carried over.
func (from source) export(tag string, to io.Writer) error {
	var config, settings map[string]json.RawMessage
	if json.Unmarshal(from.config, &config) == nil && json.Unmarshal(config["config"], &settings) == nil && len(settings["Volumes"]) > len("null") {
		delete(settings, "Volumes")
		config["config"], _ = json.Marshal(settings)
		from.config, _ = json.Marshal(config)
	}
	archive := tar.NewWriter(to)
	add := func(name string, size int64, content io.Reader) error {
		err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size})
		if err == nil {
			_, err = io.Copy(archive, content)
		}
		return err
	}
	saved := dockerManifest{{Config: fmt.Sprintf("%x.json", sha256.Sum256(from.config)), RepoTags: []string{tag}}}
	for i, layer := range from.layers {
		saved[0].Layers = append(saved[0].Layers, fmt.Sprint(i, ".tar"))
		body, err := layer.open()
		if err != nil {
			return err
		}
		if err = cmp.Or(add(saved[0].Layers[i], layer.size, body), body.Close()); err != nil {
			return err
		}
	}
	manifest, _ := json.Marshal(saved)
	return cmp.Or(add(saved[0].Config, int64(len(from.config)), bytes.NewReader(from.config)),
		add("manifest.json", int64(len(manifest)), bytes.NewReader(manifest)), archive.Close())
}
