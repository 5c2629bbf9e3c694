package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/verify"
)

// localVariable is --local, for a shell or for an agent's settings.
const localVariable = "HUTCH_LOCAL"

func (a *app) stateDir() string {
	return cmp.Or(a.options.StateDir, store.DefaultDir(keeper.HomeDir()))
}

// readLogin returns one with no Server if there is none.
func (a *app) readLogin() (login store.Login, err error) {
	if err = store.Read(store.LoginFile(a.stateDir()), &login); errors.Is(err, fs.ErrNotExist) {
		return login, nil
	} else if err != nil {
		_, folderErr := store.Open(a.stateDir())
		return store.Login{}, cmp.Or(folderErr, err)
	}
	return login, nil
}

// client is of this machine with --local, or else of HUTCH_SERVER, or else of the login's server. Only the command line
// reads a login, so hutchd, keepers and programs that use package hutch never follow one.
func (a *app) client() (*hutch.Client, error) {
	options := a.options
	if options.Local || os.Getenv("HUTCH_SERVER") != "" {
		return hutch.Open(options)
	}
	login, err := a.readLogin()
	if err != nil {
		return nil, err
	}
	if a.loggedIn = login.Server; login.Server != "" {
		options.Server, options.Token = login.Server, cmp.Or(os.Getenv("HUTCH_TOKEN"), login.Token)
		// To fall back to this machine would run a command where its user does not expect it.
		if options.Token == login.Token && time.Now().After(login.Expires) {
			return nil, hint.Wrap(fmt.Errorf("your login to %s has expired", login.Server), "`hutch login` renews it, and `hutch logout` forgets it")
		}
	}
	return hutch.Open(options)
}

// refuseLogin is for what takes a sandbox's name and works only here: after a login, that name means the server's.
func (a *app) refuseLogin(what string) error {
	if a.options.Local {
		return nil
	}
	login, err := a.readLogin()
	if a.loggedIn = login.Server; login.Server != "" {
		return errors.New(what + " cannot be done on a server")
	}
	return err
}

// usesServer may be asked once there is a client.
func (a *app) usesServer() bool {
	return a.loggedIn != "" || !a.options.Local && os.Getenv("HUTCH_SERVER") != ""
}

// sayWhere reminds one whose command has failed that it did not act here.
func (a *app) sayWhere(err error) error {
	if a.loggedIn == "" {
		return err
	}
	return hint.Wrap(err, "you are logged in to "+a.loggedIn+"; with --local, a command acts on this machine")
}

// host is this machine, for what package hutch does not offer.
func (a *app) host() (keeper.Host, error) {
	state, err := store.Open(a.stateDir())
	return keeper.NewHost(state, a.options.Program, verify.FirstUse), err
}
