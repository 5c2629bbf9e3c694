package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/hutch/hutch/internal/hint"
)

// stallTimeout is how long a registry may send nothing.
const stallTimeout = time.Minute

// Pull stores the image at reference under a name.
func (s Store) Pull(ctx context.Context, reference, as string, logins authn.Keychain, progress Progress) (Listed, error) {
	ref, err := parseName(reference)
	if err != nil {
		return Listed{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(stallTimeout, func() {
		cancel(hint.Wrap(fmt.Errorf("%s sent nothing for %v", ref.Context().RegistryStr(), stallTimeout), unreachableHint))
	})
	defer stalled.Stop()
	listed, err := s.add(ctx, as, func(done, total int64) {
		if stalled.Reset(stallTimeout); progress != nil {
			progress(done, total)
		}
	}, func(string) (source, error) {
		from, err := describeRemote(ref, remote.WithContext(ctx), remote.WithAuthFromKeychain(logins), remote.WithUserAgent("hutch"))
		if ctx.Err() != nil {
			return from, context.Cause(ctx)
		}
		return from, explainRegistry(ref, err)
	})
	if err != nil {
		err = fmt.Errorf("pull %s: %w", reference, err)
	}
	return listed, err
}

func describeRemote(ref name.Reference, options ...remote.Option) (from source, err error) {
	found, err := remote.Get(ref, options...)
	if err == nil && found.MediaType.IsIndex() {
		found, err = followIndex(ref, found, options)
	}
	if err != nil {
		return from, err
	}
	image, err := found.Image()
	if err != nil {
		return from, err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return from, err
	}
	if size := manifest.Config.Size; size < 0 || size > maxDocument {
		return from, damaged(fmt.Errorf("its configuration is larger than %d MiB", maxDocument>>20))
	}
	for _, described := range manifest.Layers {
		from.layers = append(from.layers, sourceLayer{described.Digest.String(), described.Size, func() (body io.ReadCloser, err error) {
			// By digest, since a manifest may also name any URL for a layer.
			layer, err := remote.Layer(ref.Context().Digest(described.Digest.String()), options...)
			if err == nil {
				body, err = layer.Compressed()
			}
			return body, explainRegistry(ref, err)
		}})
	}
	from.config, err = image.RawConfigFile()
	return from, err
}

func followIndex(ref name.Reference, found *remote.Descriptor, options []remote.Option) (*remote.Descriptor, error) {
	index, err := found.ImageIndex()
	var listed *v1.IndexManifest
	if err == nil {
		listed, err = index.IndexManifest()
	}
	if err != nil {
		return nil, err
	}
	chosen, err := choose(listed.Manifests)
	if err != nil {
		return nil, err
	}
	return remote.Get(ref.Context().Digest(chosen.Digest.String()), options...)
}

const unreachableHint = "check the network; behind a proxy, set HTTPS_PROXY"

func explainRegistry(ref name.Reference, err error) error {
	registry := ref.Context().RegistryStr()
	if refused, is := errors.AsType[*transport.Error](err); is {
		switch refused.StatusCode {
		case http.StatusNotFound:
			return hint.Because(hint.NotFound, fmt.Errorf("%s has no such image", registry), "check its name and tag; `hutch image ls` lists those that are here")
		case http.StatusUnauthorized, http.StatusForbidden:
			return hint.Because(hint.NotFound, fmt.Errorf("%s has no such image, or wants a login for it", registry),
				fmt.Sprintf("check its name, or run `docker login %s` or `podman login %[1]s`", registry))
		}
	}
	if failure, is := errors.AsType[*net.OpError](err); is {
		return hint.Wrap(fmt.Errorf("%s cannot be reached: %w", registry, failure.Err), unreachableHint, "`hutch image ls` lists the images that are here")
	}
	return err
}
