package signin

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
)

const (
	fileVersion  = 1
	maxFile      = 64 << 10
	maxSecret    = 4 << 10
	maxProviders = 100
	maxLabel     = 100
	entryKeys    = "id label org kind issuer client-id secret-file secret-env domains groups groups-claim scopes tenant agent-id"
)

// entry is one [[signin]].
type entry struct {
	ID          string   `toml:"id"`
	Label       string   `toml:"label"`
	Org         string   `toml:"org"`
	Kind        string   `toml:"kind"`
	Issuer      string   `toml:"issuer"`
	ClientID    string   `toml:"client-id"`
	SecretFile  string   `toml:"secret-file"`
	SecretEnv   string   `toml:"secret-env"`
	Domains     []string `toml:"domains"`
	Groups      []string `toml:"groups"`
	GroupsClaim string   `toml:"groups-claim"`
	Scopes      []string `toml:"scopes"`
	Tenant      string   `toml:"tenant"`
	AgentID     string   `toml:"agent-id"`

	// secret is a function, so that nothing can print it.
	secret func() string
}

// mayJoin is false if the entry bounds nobody, and so lets in only those who were added.
func (e entry) mayJoin() bool { return len(e.Domains)+len(e.Groups) > 0 || e.Tenant != "" }

// kind says which keys a protocol needs, and which more it takes.
type kind struct {
	needs, takes []string
	open         func(entry) protocol
}

var kinds = map[string]kind{
	"oidc":     {[]string{"issuer", "client-id"}, []string{"domains", "groups", "groups-claim", "scopes"}, newOpenID},
	"wecom":    {[]string{"tenant", "agent-id"}, nil, newWeCom},
	"feishu":   {[]string{"tenant", "client-id"}, nil, newFeishu},
	"dingtalk": {[]string{"tenant", "client-id"}, nil, newDingTalk},
}

// Load reads a team file, and unsets the variables that held its secrets. A path of "" has no providers.
func Load(path string) (Providers, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readText(path, maxFile)
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("read the team file: %w", err), "give --team a TOML file in UTF-8")
	}
	entries, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var all Providers
	for i, e := range entries {
		if err = e.settle(); err == nil {
			err = e.readSecret(filepath.Dir(path))
		}
		if _, missing := all.find(e.ID); err == nil && missing == nil {
			err = hint.Wrap(errors.New("an earlier one has the id "+e.ID), "give each its own")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: [[signin]] %d: %w", path, i+1, err)
		}
		all = append(all, provider{e, kinds[e.Kind].open(e)})
	}
	for _, p := range all {
		os.Unsetenv(p.SecretEnv) // no keeper needs it
	}
	return all, nil
}

func readText(path string, limit int64) (string, error) {
	data, err := hostpath.ReadFile(path, limit)
	if err != nil {
		return "", err
	}
	return policy.DecodeText(data)
}

func parse(text string) ([]entry, error) {
	var file struct {
		Version int     `toml:"version"`
		SignIn  []entry `toml:"signin"`
	}
	err := toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(&file)
	unknown, hasUnknown := errors.AsType[*toml.StrictMissingError](err)
	switch {
	case file.Version > fileVersion:
		return nil, hint.Wrap(fmt.Errorf("it is for a newer hutchd (version %d)", file.Version), "upgrade hutchd")
	case hasUnknown:
		first := unknown.Errors[0]
		line, _ := first.Position()
		key, next := first.Key()[len(first.Key())-1], "the file has version and [[signin]], which takes: "+entryKeys
		if nearest := hint.Nearest(fmt.Sprintf("%.80s", key), strings.Fields(entryKeys)); nearest != "" && nearest != key {
			next = "did you mean " + nearest + "? " + next
		}
		return nil, hint.Wrap(fmt.Errorf("line %d: there is no key %.80q", line, key), next)
	case err != nil:
		return nil, hint.Wrap(config.PlaceError(err), `it is TOML: under each [[signin]], one KEY = "text" or KEY = ["a", "list"] on each line`)
	case file.Version != fileVersion:
		return nil, hint.Wrap(errors.New("it has no known version"), fmt.Sprintf("begin it with: version = %d", fileVersion))
	case len(file.SignIn) == 0 || len(file.SignIn) > maxProviders:
		return nil, hint.Wrap(fmt.Errorf("it has %d providers", len(file.SignIn)), fmt.Sprintf("give 1 to %d, each as a [[signin]]", maxProviders))
	}
	return file.SignIn, nil
}

var (
	providerID = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,39}$`)
	domainName = regexp.MustCompile(`^([a-z0-9-]+\.)+[a-z0-9-]+$`)
)

// settle checks an entry, and fills in what it leaves out.
func (e *entry) settle() error {
	e.Kind, e.Label = cmp.Or(e.Kind, "oidc"), cmp.Or(e.Label, e.ID)
	if !providerID.MatchString(e.ID) {
		return hint.Wrap(fmt.Errorf("the id cannot be %.60q", e.ID), "give up to 40 lower-case letters, digits and hyphens")
	} else if e.Org == "" {
		return hint.Wrap(errors.New("it has no org"), "name one that `hutchd org ls` lists")
	} else if len(e.Label) > maxLabel {
		return hint.Wrap(fmt.Errorf("the label is over %d bytes", maxLabel), "shorten it")
	} else if err := e.checkKeys(); err != nil {
		return err
	}
	if e.Kind == "oidc" && (!isPrivate(e.Issuer) || strings.ContainsAny(e.Issuer, "?#@ ")) {
		return hint.Wrap(fmt.Errorf("the issuer cannot be %.200q", policy.WithoutLogin(e.Issuer)), "write it like https://accounts.google.com; http is only for loopback")
	}
	for i, domain := range e.Domains {
		if e.Domains[i] = strings.ToLower(domain); !domainName.MatchString(e.Domains[i]) {
			return hint.Wrap(fmt.Errorf("%.100q is not a domain", domain), `write each in full and in ASCII, like domains = ["example.com", "eu.example.com"]`)
		}
	}
	if slices.ContainsFunc(slices.Concat(e.Groups, e.Scopes), func(name string) bool { return name == "" || name != strings.TrimSpace(name) }) {
		return hint.Wrap(errors.New("a group or a scope is empty, or has a space at an end"), "write each as the provider does")
	}
	e.GroupsClaim = cmp.Or(e.GroupsClaim, "groups")
	return nil
}

// checkKeys refuses one that the kind would ignore, since it may have been meant to keep people out.
func (e entry) checkKeys() error {
	k, known := kinds[e.Kind]
	if !known {
		return hint.Wrap(fmt.Errorf("there is no kind %.40q", e.Kind), "the kinds are wecom, feishu, dingtalk and oidc, which is also for Google, Entra ID and Okta")
	}
	given := map[string]bool{
		"issuer": e.Issuer != "", "client-id": e.ClientID != "", "tenant": e.Tenant != "", "agent-id": e.AgentID != "",
		"domains": e.Domains != nil, "groups": e.Groups != nil, "groups-claim": e.GroupsClaim != "", "scopes": e.Scopes != nil,
	}
	for key := range strings.FieldsSeq(entryKeys) {
		if needed := slices.Contains(k.needs, key); needed && !given[key] {
			return hint.Wrap(errors.New("it has no "+key), "the kind "+e.Kind+" needs "+strings.Join(k.needs, " and "))
		} else if given[key] && !needed && !slices.Contains(k.takes, key) {
			return hint.Wrap(errors.New("the kind "+e.Kind+" takes no "+key), "remove that line")
		}
	}
	return nil
}

// readSecret quotes neither of the two keys, in case the secret itself has been put there.
func (e *entry) readSecret(dir string) (err error) {
	if (e.SecretFile == "") == (e.SecretEnv == "") {
		return hint.Wrap(errors.New("it needs either secret-file or secret-env"), "name the file, or the variable, that has the client's secret")
	}
	secret, from := os.Getenv(e.SecretEnv), "the variable that secret-env names"
	if path := e.SecretFile; path != "" {
		if from = "the file that secret-file names"; !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		if secret, err = readText(path, maxSecret); err != nil {
			if failed, is := errors.AsType[*os.PathError](err); is {
				err = failed.Err
			}
			return hint.Wrap(fmt.Errorf("read %s: %w", from, err), "a relative path begins at the team file's folder")
		}
	}
	if secret = strings.TrimSpace(secret); secret == "" || len(secret) > maxSecret || strings.ContainsAny(secret, "\r\n") {
		return hint.Wrap(errors.New(from+" does not hold a secret"), "put the client's secret there, as one line")
	}
	e.secret = func() string { return secret }
	return nil
}
