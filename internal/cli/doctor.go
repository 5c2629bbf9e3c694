package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

func (a *app) doctorCommand() *cobra.Command {
	var asJSON, appArmor bool
	command := &cobra.Command{
		Use:     "doctor",
		Short:   "Check that sandboxes work on this machine",
		Long:    "Start a sandbox, and say what is wrong if that fails. The exit status is 1 if a check failed.",
		Example: "  hutch doctor",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if appArmor {
				return printAppArmor()
			}
			client, err := a.open(command)
			if err != nil {
				return err
			}
			checks := client.Doctor(command.Context())
			for _, check := range checks {
				if check.Status == "failed" {
					a.status = statusError
				}
			}
			if asJSON {
				return printJSON(checks)
			}
			colours := map[string]string{"ok": green, "warning": yellow, "failed": red}
			for _, check := range checks {
				fmt.Printf("%s  %-12s  %s\n", paint(os.Stdout, colours[check.Status], fmt.Sprintf("%-7s", check.Status)), check.Name, printable(check.Detail))
				for _, next := range check.Hints {
					fmt.Printf("%23s%s %s\n", "", paint(os.Stdout, yellow, "hint:"), printable(next))
				}
			}
			return nil
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON document")
	command.Flags().BoolVar(&appArmor, "apparmor", false, "print the AppArmor profile that lets this hutch use namespaces on Ubuntu 24.04 and later")
	return command
}
