package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/image"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/server/hub"
)

const (
	account = "user"
	// envdVersion is the least at which clients use every feature.
	envdVersion = "0.6.4"
	maxName     = 255
	// maxText bounds a request's metadata, and its variables.
	maxText = 128 << 10
)

// usualTemplates are those that clients ask for by default.
var usualTemplates = []string{"base", "code-interpreter-v1"}

type createRequest struct {
	timed
	TemplateID      string            `json:"templateID"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Internet *bool          `json:"allow_internet_access"`
	Network  networkRequest `json:"network"`

	MCP          object `json:"mcp"`
	IAM          object `json:"iam"`
	VolumeMounts []any  `json:"volumeMounts"`
}

func (c createRequest) check() error {
	switch {
	case c.MCP != nil:
		return unsupported("the mcp gateway", "start the MCP server as a command; hutch's own is at /mcp")
	case len(c.IAM) > 0:
		return unsupported("iam", "pass a credential in envVars, or use hutch's secrets")
	case len(c.VolumeMounts) > 0:
		return unsupported("volumes", "keep the files in a paused sandbox, or in a snapshot")
	case len(c.TemplateID) > maxName:
		return invalid("`hutch image ls` lists the templates", "the templateID is over %d bytes", maxName)
	case !c.AutoPause && is(c.AutoPauseMemory, false):
		return invalid("set autoPause too", "autoPauseMemory applies only with autoPause")
	case c.AutoResume.Enabled && is(c.AutoPauseMemory, false):
		return invalid("drop one of the two", "autoResume needs the memory that autoPauseMemory drops")
	}
	return cmp.Or(checkText("metadata", c.Metadata), c.Network.check())
}

func checkText(what string, pairs map[string]string) error {
	size := 0
	for key, value := range pairs {
		size += len(key) + len(value) + 2
	}
	if size > maxText {
		return invalid("put the rest in a file", "there are over %d KiB of %s", maxText>>10, what)
	}
	return nil
}

// environment returns NAME=VALUE for each.
func environment(variables map[string]string) (env []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if name == "" || strings.ContainsAny(name, "= \t\n") || strings.ContainsRune(name+variables[name], 0) {
			return nil, invalid("use no NUL, and in a name no = or space", "%.40q cannot be a variable", name)
		}
		env = append(env, name+"="+variables[name])
	}
	return env, checkText("variables", variables)
}

// newID fits in a preview's host name.
func newID(prefix string) string { return prefix + strings.ToLower(rand.Text()[:20]) }

const sandboxPrefix = "e2b" // with no hyphen, since programs split a preview's host at it

func (s *server) create(w http.ResponseWriter, request *http.Request) error {
	asked, err := read[createRequest](request)
	if err != nil {
		return err
	}
	ctx, key := context.WithoutCancel(request.Context()), request.Header.Get("Idempotency-Key")
	r := record{
		ID: newID(sandboxPrefix) + s.Suffix(), State: running, Template: cmp.Or(asked.TemplateID, usualTemplates[0]), Metadata: asked.Metadata,
		AutoPause: asked.AutoPause, FilesOnly: is(asked.AutoPauseMemory, false), AutoResume: asked.AutoResume.Enabled,
		Egress: asked.Network.egress,
	}
	r.Egress.Internet = cmp.Or(asked.Internet, r.Egress.Internet)
	if len(key) > maxName {
		return invalid("use a UUID", "the Idempotency-Key is over %d bytes", maxName)
	} else if key != "" {
		whole, _ := json.Marshal(asked) // it has just been JSON
		r.ID, r.Request = sandboxPrefix+s.derive("id", hub.CallerOf(ctx).Name, key)[:24]+s.Suffix(), s.derive("request", string(whole))
	}
	p, networkErr := s.networkPolicy(r.Egress)
	env, envErr := environment(asked.EnvVars)
	p.Env = env
	r.Term, err = asked.firstTerm()
	if err = cmp.Or(asked.check(), err, networkErr, envErr); err != nil {
		return err
	}

	b, err := s.claimToCreate(r.ID)
	if err != nil {
		return err
	}
	defer b.turn.Unlock()
	if first := b.record(); !first.isSandbox() {
		err = s.build(b, r, func(r *record) error {
			if err := s.fromTemplate(ctx, w, r, p); err != nil || len(asked.Network.Rules) == 0 {
				return err
			}
			return s.setHeaders(ctx, r.ID, asked.Network.Rules)
		})
	} else if first.Request != r.Request {
		err = hint.Because(hint.Conflict, errors.New("this Idempotency-Key has been used for another request"), "use a new key for each sandbox")
	}
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, s.connection(b.record()))
}

// claimToCreate returns a box that is empty, or has a whole sandbox.
func (s *server) claimToCreate(id string) (*box, error) {
	for {
		b := s.claim(id)
		if r := b.record(); r.State == "" || r.isSandbox() && s.isThere(r) {
			return b, nil
		}
		err := s.remove(b)
		if b.turn.Unlock(); err != nil {
			return nil, err
		}
	}
}

// connection is all that a client needs to use a sandbox. With no domain, it would send its tokens to E2B's.
func (s *server) connection(r record) object {
	return object{
		"sandboxID": r.ID, "templateID": r.Template, "alias": r.Template, "clientID": "hutch", "envdVersion": envdVersion,
		"domain": s.PreviewDomain, "envdAccessToken": s.accessToken(r), "trafficAccessToken": s.trafficToken(r),
	}
}

func (s *server) fromTemplate(ctx context.Context, w http.ResponseWriter, r *record, p hutch.Policy) (err error) {
	if snapshot := s.takeSnapshot(r.Template); snapshot != nil {
		err = s.copy(ctx, snapshot.record(), r)
		if snapshot.turn.Unlock(); err == nil {
			err = s.change(ctx, r.ID, p)
		}
		if err != nil {
			return err
		}
		return s.For(ctx).Wake(ctx, r.ID)
	}
	if p.Backend, err = s.backendFor(w, r.Template); err != nil {
		return err
	}
	// Clients expect that one which runs goes on, and that one which is paused keeps its memory.
	// An Idle short of Never still lets it make room for another.
	p.Account, p.Idle, p.StopAfter = account, cmp.Or(s.Rules().Base.Idle, maxTimeout), cmp.Or(s.Rules().Base.StopAfter, hutch.Never)
	if s.Rules().Base.User == "" {
		if err = s.start(ctx, r.ID, p); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	p.Account, r.OneAccount = "", true
	if err = s.start(ctx, r.ID, p); err == nil {
		s.notify(w, "E2B's sandboxes have one account here, in the place of user and root; `hutch doctor` says whether the native backend can be had")
	}
	return err
}

// start is the hub's Create, with the policy narrowed.
func (s *server) start(ctx context.Context, id string, p hutch.Policy) error {
	whole, err := s.Rules().Whole(ctx, id, p, "")
	if err != nil {
		return err
	}
	release, err := s.Reserve(id)
	if err != nil {
		return err
	}
	defer release()
	return s.Make(ctx, id, narrowed(whole, p), hutch.CreateOptions{})
}

// backendFor returns "" for the operator's own. It never pulls an image.
func (s *server) backendFor(w http.ResponseWriter, template string) (string, error) {
	name, usual := template, slices.Contains(usualTemplates, template)
	if usual {
		name = image.Default
	}
	own, _, err := s.Host.Resolve(s.Rules().Base)
	if kind, _, _ := strings.Cut(own, ":"); keeper.OutlivesMachine(own) && !usual {
		return kind + ":" + name, err // the cluster pulls it, if the caller may have that done
	}
	stored, storeErr := s.hasImage(name)
	if storeErr != nil {
		return "", storeErr
	}
	if !stored && !usual {
		return "", hint.Because(hint.NotFound, fmt.Errorf("template '%s' not found", template),
			"it names a snapshot or a stored image: `hutch image ls` lists those, and `hutch image pull` adds one")
	}
	inMachine, onImage := keeper.IsMachine(own)
	switch kind, ownImage, _ := strings.Cut(own, ":"); {
	case err != nil || usual && ownImage != "":
		return "", err
	case stored && (kind == "native" || onImage):
		return kind + ":" + name, nil
	case inMachine:
		return "", hint.Because(hint.NotFound, fmt.Errorf("template '%s' is an image, which the backend %s cannot run", template, kind), "use the template base")
	case !usual:
		return "image:" + name, nil
	case stored:
		s.notify(w, "E2B's sandboxes have this machine's own tools, since the backend "+kind+" runs no image")
	default:
		s.notify(w, "E2B's sandboxes have this machine's own tools until the image default is built: run `hutch image build default`")
	}
	return "", nil
}

func (s *server) hasImage(name string) (bool, error) {
	_, err := image.Store{State: s.Host.Store}.Find(name)
	if errors.Is(err, image.ErrAbsent) {
		return false, nil
	}
	return err == nil, err
}
