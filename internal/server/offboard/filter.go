package offboard

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/secret"
)

// Where programs keep a person's credentials: beneath the home, and by name anywhere.
var (
	secretInHome = strings.Fields(`.ssh .gnupg .aws .azure .kube .docker/config.json .config/gh .config/gcloud .config/hutch .config/git/credentials
		.local/state/hutch .local/share/keyrings .password-store .pgpass .my.cnf .vault-token .terraform.d/credentials.tfrc.json
		.cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml .gradle/gradle.properties .cache/huggingface/token
		.claude/.credentials.json .claude/backups .codex/auth.json .gemini/oauth_creds.json .pi/agent/auth.json .local/share/opencode/auth.json
		.bash_history .zsh_history .ash_history .python_history .node_repl_history .psql_history`)
	secretAnywhere = strings.Fields(`.env .envrc .npmrc .yarnrc.yml .pypirc .netrc .git-credentials id_rsa id_ecdsa id_ed25519`)
	// templateEndings are those of a .env.* that is meant to be shared.
	templateEndings = strings.Fields(`.example .sample .template`)
)

const (
	maxNoted = 100
	// entryCost is what an entry counts for beside its content.
	entryCost = 512
	// maxGitConfig bounds one that is read whole.
	maxGitConfig = 1 << 20
)

// loginInURL matches what a remote's URL has before its host.
var loginInURL = regexp.MustCompile(`https?://[^/\s@]+@`)

// filter takes a leaver's secrets out of a tar that cannot be trusted.
type filter struct {
	inHome bool
	// values are masked wherever they are.
	values secret.Patterns
	// room bounds the tar.
	room int64
}

func (f filter) isSecret(name string) bool {
	base := path.Base(name)
	return slices.Contains(secretAnywhere, base) || strings.HasPrefix(base, ".claude.json") || strings.HasPrefix(base, ".env.") && !slices.Contains(templateEndings, path.Ext(base)) ||
		f.inHome && slices.ContainsFunc(secretInHome, func(place string) bool { return strings.HasPrefix(name+"/", place+"/") })
}

// changes names the first files of each kind.
type changes struct {
	LeftOut []string `json:"left_out,omitempty"`
	Masked  []string `json:"masked,omitempty"`
}

func noted(names []string, name string) []string {
	if len(names) >= maxNoted {
		return names
	}
	return append(names, name)
}

func (f filter) copy(to io.Writer, from io.Reader) (made changes, _ error) {
	in, out := tar.NewReader(from), tar.NewWriter(to)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			// What follows the tar says whether it is whole.
			_, err = io.Copy(io.Discard, io.LimitReader(from, entryCost))
			return made, cmp.Or(err, out.Close())
		} else if err != nil {
			return made, err
		}
		if f.room -= entryCost + min(header.Size, f.room); f.room < 0 {
			return made, errors.New("its files, with their holes, are over twice its disk limit")
		}
		name := path.Clean(header.Name)
		if header.Typeflag != tar.TypeDir && f.isSecret(name) {
			made.LeftOut = noted(made.LeftOut, name)
			continue
		}
		before, after := crc32.NewIEEE(), crc32.NewIEEE()
		content := io.TeeReader(in, before)
		if header.Typeflag == tar.TypeReg && header.Size <= maxGitConfig && isGitConfig(name) {
			content, header.Size, err = withoutLogins(content)
		}
		if err = cmp.Or(err, out.WriteHeader(header)); err == nil {
			err = f.mask(io.MultiWriter(out, after), content)
		}
		if err != nil {
			return made, err
		} else if before.Sum32() != after.Sum32() {
			made.Masked = noted(made.Masked, name)
		}
	}
}

func (f filter) mask(to io.Writer, from io.Reader) error {
	if scrubber := f.values.Scrubber(); scrubber != nil {
		return scrubber.Copy(to, from) // which keeps the length
	}
	_, err := io.Copy(to, from)
	return err
}

func isGitConfig(name string) bool {
	return name == ".gitconfig" || name == ".config/git/config" || path.Base(name) == "config" && strings.Contains("/"+name, "/.git/")
}

// withoutLogins takes them out of the URLs in git's settings.
func withoutLogins(settings io.Reader) (io.Reader, int64, error) {
	data, err := io.ReadAll(settings)
	data = loginInURL.ReplaceAllFunc(data, func(match []byte) []byte { return match[:bytes.Index(match, []byte("//"))+2] })
	return bytes.NewReader(data), int64(len(data)), err
}
