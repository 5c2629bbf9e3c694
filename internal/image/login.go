package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// logins are those of `docker login` and `podman login`. The library's own reader would run
// a credential helper from any folder on PATH, the project's too.
type logins struct {
	ctx   context.Context
	home  string
	paths hostpath.Resolver
}

// hubKey is what Docker files its own registry under.
const hubKey = "https://index.docker.io/v1/"

func (l logins) files() []string {
	settings := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(l.home, ".config"))
	return []string{
		os.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(l.home, ".docker")), "config.json"),
		filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "containers", "auth.json"),
		fmt.Sprintf("/run/containers/%d/auth.json", os.Getuid()),
		filepath.Join(settings, "containers", "auth.json"),
	}
}

// Resolve implements authn.Keychain.
func (l logins) Resolve(resource authn.Resource) (authn.Authenticator, error) {
	host := resource.RegistryStr()
	keys := []string{resource.String(), host, "https://" + host, "https://" + host + "/", "http://" + host}
	if host == name.DefaultRegistry {
		host, keys = hubKey, append(keys, hubKey, "docker.io")
	}
	for _, path := range l.files() {
		var file struct {
			Auths       map[string]authn.AuthConfig
			CredHelpers map[string]string
			CredsStore  string
		}
		found, err := l.paths.Trusted(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, hostpath.ErrTainted) {
			continue
		}
		data, readErr := hostpath.ReadFile(found.Path, maxDocument)
		if cmp.Or(err, readErr) != nil || len(data) > 0 && json.Unmarshal(data, &file) != nil {
			return nil, hint.Wrap(fmt.Errorf("the logins in %s cannot be read", path), "repair the file, or move it away and log in again")
		}
		if login, has := l.askHelper(cmp.Or(file.CredHelpers[host], file.CredsStore), host); has {
			return authn.FromConfig(login), nil
		}
		for _, key := range keys {
			if login := file.Auths[key]; login.Password+login.IdentityToken+login.RegistryToken != "" {
				return authn.FromConfig(login), nil
			}
		}
	}
	return authn.Anonymous, nil
}

// askHelper finds no login if the helper fails: a public image needs none.
func (l logins) askHelper(helper, host string) (login authn.AuthConfig, has bool) {
	dirs := l.paths.SearchPath(os.Getenv("PATH"))
	program := l.paths.Program(dirs, "docker-credential-"+filepath.Base(helper))
	if helper == "" || program == "" {
		return login, false
	}
	command := exec.CommandContext(l.ctx, program, "get")
	command.Dir, command.Stdin, command.Env = hostpath.Nowhere(), strings.NewReader(host), append(os.Environ(), "PATH="+hostpath.JoinList(dirs))
	var answer struct{ Username, Secret string }
	if out, err := command.Output(); err != nil || json.Unmarshal(out, &answer) != nil || answer.Secret == "" {
		return login, false
	}
	if answer.Username == "<token>" {
		return authn.AuthConfig{IdentityToken: answer.Secret}, true
	}
	return authn.AuthConfig{Username: answer.Username, Password: answer.Secret}, true
}
