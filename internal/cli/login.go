package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/remote"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/wire"
)

// serverWait bounds each request of a login or a logout.
const serverWait = 30 * time.Second

func (a *app) loginCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "login [URL]", Short: "Sign in to a server, and use its sandboxes from now on", Args: cobra.MaximumNArgs(1),
		Long: "Sign in to a company's hutchd in a browser, and keep a key that expires. Commands then act on that server, except with\n" +
			"--local; HUTCH_SERVER and HUTCH_TOKEN still win. With no URL, it renews the login that there is.",
		Example: "  hutch login https://hutch.example.com\n  hutch attach personal",
	}
	paste := command.Flags().Bool("paste", false, "for a browser on another machine: ask for the code that it shows, as over ssh")
	command.RunE = func(command *cobra.Command, args []string) error {
		state, err := store.Open(a.stateDir())
		if err != nil {
			return err
		}
		old, err := a.readLogin()
		if err != nil {
			return err
		}
		address := cmp.Or(cmp.Or(args...), old.Server)
		if address == "" {
			return hint.Wrap(errors.New("no server is named"), "give its address: hutch login https://hutch.example.com")
		}
		login, err := signIn(command.Context(), keeper.Host{Store: state}, address, *paste || os.Getenv("SSH_CONNECTION") != "")
		if err != nil {
			return err
		}
		if err := store.WriteDurably(store.LoginFile(state.Dir), &login); err != nil {
			_ = endKey(command.Context(), login) // nobody has it, and it expires
			return err
		}
		if old.Server != "" && endKey(command.Context(), old) != nil {
			say("your last key at " + old.Server + " could not be revoked: do that in its dashboard")
		}
		sayLoggedIn(login)
		return nil
	}
	return command
}

func signIn(ctx context.Context, host keeper.Host, address string, paste bool) (login store.Login, err error) {
	asking, cancel := context.WithTimeout(ctx, serverWait)
	defer cancel()
	server, err := remote.ForLogin(asking, address)
	if err != nil {
		return login, err
	}
	proof := wire.LoginProof{Verifier: rand.Text() + rand.Text()}
	if paste {
		proof.Code, err = pastedCode(server, proof.Verifier)
	} else {
		proof.Code, err = redirectedCode(host, server, proof.Verifier)
	}
	if err != nil {
		return login, err
	}
	asking, cancel = context.WithTimeout(ctx, serverWait)
	defer cancel()
	key, err := server.Redeem(asking, proof)
	return store.Login{Server: server.Address(), Org: key.Org, Member: key.Member, KeyID: key.ID, Token: key.Token, Expires: key.Expires}, err
}

// machineName names the key.
func machineName() string {
	name, _ := os.Hostname()
	return fmt.Sprintf("%.64s", cmp.Or(regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(name, "-"), "unnamed"))
}

func sayLoggedIn(login store.Login) {
	say(fmt.Sprintf("you are logged in to %s as %s, in %s, until %s", login.Server, login.Member, login.Org, login.Expires.Local().Format(time.DateOnly)))
	say("from now on, commands such as `hutch run` act on that server, and not on this machine or its files")
	for _, name := range []string{"HUTCH_SERVER", "HUTCH_TOKEN", localVariable} {
		if os.Getenv(name) != "" {
			say("but " + name + " is set, and wins until you unset it")
		}
	}
	sayHint("`hutch attach personal` opens your own lasting sandbox there")
	sayHint("--local or " + localVariable + "=1 acts on this machine, and `hutch logout` ends the login")
}

func endKey(ctx context.Context, login store.Login) error {
	ctx, cancel := context.WithTimeout(ctx, serverWait)
	defer cancel()
	server, err := remote.New(login.Server, login.Token)
	if err != nil || time.Now().After(login.Expires) {
		return err
	}
	return server.EndOwnKey(ctx, login.Org, login.KeyID)
}

func (a *app) logoutCommand() *cobra.Command {
	command := &cobra.Command{Use: "logout", Short: "Revoke the login's key, and use this machine again", Args: cobra.NoArgs}
	force := command.Flags().Bool("force", false, "forget the login even if its key cannot be revoked")
	command.RunE = func(command *cobra.Command, _ []string) error {
		login, err := a.readLogin()
		if err != nil {
			return err
		} else if login.Server == "" {
			say("you are not logged in")
			return nil
		}
		if err := endKey(command.Context(), login); err != nil && !*force {
			return hint.Wrap(errors.New("revoke the key: "+err.Error()), "you are still logged in; try again, or forget the key with --force")
		} else if err != nil {
			say("the key could not be revoked, and is good until " + login.Expires.Local().Format(time.DateOnly) + ": revoke it in the dashboard")
		}
		if err := os.Remove(store.LoginFile(a.stateDir())); err != nil {
			return err
		}
		say("you are logged out of " + login.Server)
		return nil
	}
	return command
}
