package image

import (
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/hutch/hutch/internal/hint"
)

// Default names the image that hutch can build by itself.
const Default = "default"

const maxName = 512

func parseName(text string) (ref name.Reference, err error) {
	if len(text) <= maxName && !strings.HasPrefix(text, "-") {
		ref, err = name.ParseReference(text)
	}
	if ref == nil || err != nil {
		return nil, hint.Wrap(fmt.Errorf("%.80q cannot name an image", text), "write it in lower case, like debian:12 or registry.example.com/team/app:v1")
	}
	return ref, nil
}

// fullName makes debian, debian:latest and docker.io/library/debian one name.
func fullName(text string) (string, error) {
	ref, err := parseName(text)
	if err != nil {
		return "", err
	}
	return ref.Name(), nil
}

func shortName(full string) string {
	if rest, onHub := strings.CutPrefix(full, name.DefaultRegistry+"/"); onHub {
		full = strings.TrimPrefix(rest, "library/")
	}
	return strings.TrimSuffix(full, ":"+name.DefaultTag)
}

func isDefault(text string) bool {
	full, _ := fullName(text)
	return shortName(full) == Default
}
