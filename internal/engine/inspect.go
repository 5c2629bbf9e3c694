package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
)

// Config is how an image or a container says that it should be run.
type Config struct {
	Env                   []string
	User, WorkingDir      string
	Entrypoint, Cmd       words
	ExposedPorts, Volumes map[string]struct{}
	Labels                map[string]string
}

// words is a command. Podman gives a container's entrypoint as one text.
type words []string

func (w *words) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return nil
	}
	return json.Unmarshal(data, (*[]string)(w))
}

// Image is one of an engine's.
type Image struct {
	ID, OS, Architecture string
	Config               Config
	// Mirrors is for the caller to fill in.
	Mirrors []string `json:"-"`
}

// Container is one of an engine's.
type Container struct {
	ID         string
	Config     Config
	State      struct{ Running, Paused bool }
	Mounts     []struct{ Type, Source, Destination string }
	HostConfig struct{ Memory, NanoCpus, PidsLimit int64 }
	// SizeRw is what it has written to its root, if that was asked for.
	SizeRw int64
}

func inspect[T any](ctx context.Context, a Address, args ...string) (found T, has bool, err error) {
	out, err := a.Output(ctx, args...)
	if IsAbsence(err) {
		return found, false, nil
	}
	if err != nil {
		return found, false, err
	}
	var all []T
	if json.Unmarshal([]byte(out), &all) != nil || len(all) != 1 {
		return found, false, fmt.Errorf("`%s %s inspect` is not understood", a.Name, args[0])
	}
	return all[0], true, nil
}

// Image looks for one, and pulls nothing.
func (a Address) Image(ctx context.Context, name string) (Image, bool, error) {
	return inspect[Image](ctx, a, "image", "inspect", "--", name)
}

// Container looks for one. flags are those of inspect.
func (a Address) Container(ctx context.Context, name string, flags ...string) (Container, bool, error) {
	return inspect[Container](ctx, a, append(append([]string{"container", "inspect"}, flags...), "--", name)...)
}

// Pull has the engine fetch an image.
func (a Address) Pull(ctx context.Context, name string) (Image, error) {
	if err := a.Run(ctx, nil, io.Discard, "pull", "--quiet", "--", name); err != nil {
		return Image{}, err
	}
	found, has, err := a.Image(ctx, name)
	if err == nil && !has {
		err = fmt.Errorf("%s has lost the image that it pulled", a.Name)
	}
	return found, err
}

// Untag reports false if a container still needs the image.
func (a Address) Untag(ctx context.Context, tag string) bool {
	_, err := a.Output(ctx, "rmi", "--", tag)
	return err == nil
}

// Remove ends a container at once and deletes it, with the volumes that its image has made. It reports whether there was one.
func (a Address) Remove(ctx context.Context, name string) (bool, error) {
	args := []string{"rm", "--force", "--volumes"}
	if a.Name == Podman {
		args = append(args, "--time=0")
	}
	for tries := 1; ; tries++ {
		out, err := a.Output(ctx, append(args, "--", name)...)
		if IsAbsence(err) {
			return tries > 1, nil
		}
		// One that was started with --rm is being removed by the engine too.
		if err == nil || tries == 5 || !strings.Contains(err.Error(), "state improper") && !strings.Contains(err.Error(), "already in progress") {
			return out != "" || tries > 1 && err == nil, err
		}
		time.Sleep(200 * time.Millisecond)
	}
}
