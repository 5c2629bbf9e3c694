package server

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/offboard"
	"github.com/hutch/hutch/internal/server/team"
)

// group fails for a command that it does not have, where cobra would print its help and succeed.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(c *cobra.Command, _ []string) error { return c.Help() }}
	parent.AddCommand(commands...)
	return parent
}

func (c *command) teamCommands() []*cobra.Command {
	var owner, role, head string
	var after int64
	addOrg := &cobra.Command{Use: "add NAME", Short: "Make an organisation", Args: cobra.ExactArgs(1), RunE: c.withHub(func(h *hub.Hub, args []string) error {
		_, err := h.Team.MakeOrg(h.Closing, team.Server, args[0], owner)
		return err
	})}
	addOrg.Flags().StringVar(&owner, "owner", "", "the `EMAIL` of its first owner")
	addMember := &cobra.Command{Use: "add ORG EMAIL", Short: "Add a member, and print their id", Args: cobra.ExactArgs(2), RunE: c.withHub(func(h *hub.Hub, args []string) error {
		m, err := h.Team.AddMember(h.Closing, team.Server, args[0], args[1], team.Role(role))
		if err != nil {
			return err
		}
		if fmt.Println(m.ID); m.Role != team.Role(role) {
			fmt.Fprintf(os.Stderr, "hutchd: they were there already, as %s; `hutchd member role` changes that\n", m.Role)
		}
		return nil

	})}
	addMember.Flags().StringVar(&role, "role", string(team.Ordinary), "member, admin or owner")
	verify := &cobra.Command{Use: "verify", Short: "Check that the audit trail is as it was written", Args: cobra.NoArgs, RunE: c.withHub(func(h *hub.Hub, _ []string) error {
		if digest, _ := hex.DecodeString(head); head != "" && len(digest) != sha256.Size {
			return hint.Wrap(errors.New("--head is not a hash"), "give all 64 digits that an earlier check printed")
		}
		last, err := h.Team.Trail.Verify(h.Closing, head)
		if err == nil {
			fmt.Printf("%d entries are intact; the head is %s\n", last.Seq, cmp.Or(last.Hash, "empty"))
		}
		return err
	})}
	verify.Flags().StringVar(&head, "head", "", "also require the `HASH` that an earlier check printed")
	export := &cobra.Command{Use: "export", Short: "Print the audit trail, one JSON object on each line", Args: cobra.NoArgs, RunE: c.withHub(func(h *hub.Hub, _ []string) error {
		return exportAudit(h, after)
	})}
	export.Flags().Int64Var(&after, "after", 0, "begin after the entry with this `SEQ`")
	return []*cobra.Command{
		group("org", "Make and list organisations", addOrg, &cobra.Command{Use: "ls", Short: "List the organisations", Args: cobra.NoArgs, RunE: c.withHub(listOrgs)}),
		group("member", "Add and list members", addMember,
			&cobra.Command{Use: "ls ORG", Short: "List an organisation's members", Args: cobra.ExactArgs(1), RunE: c.withHub(listMembers)},
			&cobra.Command{Use: "role MEMBER ROLE", Short: "Change a member's role", Args: cobra.ExactArgs(2), RunE: c.withHub(changeRole)},
			&cobra.Command{Use: "unlink MEMBER", Short: "Let a member's next sign-in be with another account that has their email", Args: cobra.ExactArgs(1), RunE: c.withHub(unlink)}),
		group("audit", "Check and export the audit trail", verify, export),
		group("backup", "Check leavers' backups", &cobra.Command{Use: "verify", Short: "Check every backup against its checksums", Args: cobra.NoArgs, RunE: c.withHub(verifyBackups)}),
		group("vault", "Keep the server's vault", &cobra.Command{Use: "rotate", Short: "Seal the server's vault with a new key", Args: cobra.NoArgs, RunE: c.withHub(rotate)}),
	}
}

func listOrgs(h *hub.Hub, _ []string) error {
	orgs, err := h.Team.Orgs(h.Closing, team.Server)
	for _, org := range orgs {
		fmt.Println(org.ID)
	}
	return err
}

func listMembers(h *hub.Hub, args []string) error {
	for after := ""; ; {
		page, err := h.Team.Members(h.Closing, team.Server, args[0], after, 1000)
		if len(page) == 0 {
			return err
		}
		for _, m := range page {
			fmt.Printf("%s  %-6s  %-7s  %s\n", m.ID, m.Role, m.State, cmp.Or(m.Email, m.Name))
			after = m.ID
		}
	}
}

func changeRole(h *hub.Hub, args []string) error {
	m, err := team.GetMember(h.Closing, h.DB, args[0])
	if err == nil {
		_, err = h.Team.ChangeMember(h.Closing, team.Server, m.Org, m.ID, team.MemberChange{Role: team.Role(args[1])})
	}
	return err
}

func unlink(h *hub.Hub, args []string) error {
	m, err := team.GetMember(h.Closing, h.DB, args[0])
	if err != nil {
		return err
	}
	return h.Team.Unlink(h.Closing, team.Server, m.Org, m.ID)
}

func exportAudit(h *hub.Hub, after int64) error {
	out := bufio.NewWriter(os.Stdout)
	for entry, err := range h.Team.Trail.After(h.Closing, after) {
		if err != nil {
			return cmp.Or(out.Flush(), err)
		}
		_ = json.NewEncoder(out).Encode(entry) // Flush returns the error
	}
	return out.Flush()
}

func verifyBackups(h *hub.Hub, _ []string) error {
	backups, failed := h.Team.Backups(h.Closing)
	if _, err := os.Stat(offboard.Clerk{Hub: h}.Dir()); len(backups) > 0 && err != nil {
		return hint.Wrap(fmt.Errorf("find the backups: %w", err), "give the --backup-dir that the server has")
	}
	for _, backup := range backups {
		err := offboard.Clerk{Hub: h}.Verify(backup)
		fmt.Printf("%s  %s  %s\n", backup.ID, backup.Org, map[bool]string{true: "intact", false: "DAMAGED"}[err == nil])
		failed = cmp.Or(failed, err)
	}
	return failed
}

func rotate(h *hub.Hub, _ []string) error {
	var id string
	if err := h.Team.Do(h.Closing, team.Server, "", team.Operator, func(ctx context.Context, a *team.Act) (err error) {
		// Other replicas would not have a key that is added here.
		if id, err = h.Keyring.Rotate(ctx, a, h.Settings.KeyFile == "" && !h.DB.IsPostgres); err != nil {
			return err
		}
		return a.Record(ctx, "vault.rotate", id, "")
	}); err != nil {
		return err
	}
	count, err := h.Keyring.Reseal(h.Closing)
	if err == nil {
		fmt.Printf("%d values are sealed anew; only the last line of the key file is needed now, except for old copies of the database\n", count)
	}
	return err
}
