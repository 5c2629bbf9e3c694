package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

func (a *app) imageCommand() *cobra.Command {
	parent := &cobra.Command{
		Use: "image", Short: "Keep the images that sandboxes run on", Args: cobra.NoArgs,
		Long: "Keep OCI images. --backend native:IMAGE runs one with no engine, and image:IMAGE on Docker or Podman.\nEither fetches an image that is missing.",
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	asJSON := parent.PersistentFlags().Bool("json", false, "print one JSON document")
	// gets makes a command of a way to get an image.
	gets := func(get func(context.Context, *hutch.Client, []string, hutch.ImageOptions) (hutch.Image, error)) func(*cobra.Command, []string) error {
		return a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			progress, erase := showProgress()
			got, err := get(ctx, client, args, hutch.ImageOptions{Progress: progress})
			if erase(); err != nil {
				return err
			}
			if *asJSON {
				return printJSON(got)
			}
			say(fmt.Sprintf("stored %s, %s; try `hutch run --backend %s`", got.Name, policy.FormatSize(got.Size), hint.ShellWord("native:"+got.Name)))
			return nil
		})
	}
	pull := &cobra.Command{
		Use: "pull IMAGE", Short: "Fetch one, with the logins of docker and podman", Args: cobra.ExactArgs(1),
		Example: "  hutch image pull debian:12\n  hutch image pull default",
		RunE: gets(func(ctx context.Context, client *hutch.Client, args []string, options hutch.ImageOptions) (hutch.Image, error) {
			return client.PullImage(ctx, args[0], options)
		}),
	}
	load := &cobra.Command{
		Use: "import TAR NAME", Short: "Store a root tar, a docker archive or an OCI layout; - is standard input", Args: cobra.ExactArgs(2),
		Example: "  hutch image import root.tar.gz mine\n  docker save app | hutch image import - app", RunE: gets(importImage),
	}
	var recipe hutch.Build
	build := &cobra.Command{
		Use: "build NAME [DIR]", Short: "Build one with Docker or Podman", Args: cobra.RangeArgs(1, 2),
		Long:    "Build the Dockerfile in DIR, by default the current folder, and store the image. The engine runs it, outside any sandbox.\nThe name default, with no DIR, builds hutch's own recipe.",
		Example: "  hutch image build app\n  hutch image build default",
		RunE: gets(func(ctx context.Context, client *hutch.Client, args []string, _ hutch.ImageOptions) (hutch.Image, error) {
			recipe.Dir, recipe.Log = strings.Join(args[1:], ""), os.Stderr
			return client.BuildImage(ctx, args[0], recipe)
		}),
	}
	build.Flags().StringVarP(&recipe.File, "file", "f", "", "the recipe's `FILE` (default: DIR's Dockerfile)")
	build.Flags().StringArrayVar(&recipe.Args, "build-arg", nil, "set an argument of the recipe: `NAME=VALUE`")
	build.Flags().StringVar(&recipe.Network, "network", "", "the engine's `NETWORK` for the RUN steps, such as host")
	list := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List them", Args: cobra.NoArgs, Example: "  hutch image ls",
		RunE: a.action(func(ctx context.Context, client *hutch.Client, _ []string) error {
			return listImages(ctx, client, *asJSON)
		}),
	}
	remove := &cobra.Command{
		Use: "rm NAME...", Short: "Remove some; a sandbox that has started on one keeps it", Args: cobra.MinimumNArgs(1), Example: "  hutch image rm debian:12",
		RunE: a.action(func(ctx context.Context, client *hutch.Client, names []string) (err error) {
			for _, name := range names {
				err = cmp.Or(err, client.RemoveImage(ctx, name))
			}
			return err
		}),
	}
	prune := a.pruneCommand()
	prune.Hidden = true
	parent.AddCommand(pull, load, build, list, remove, prune)
	return parent
}

func importImage(ctx context.Context, client *hutch.Client, args []string, options hutch.ImageOptions) (imported hutch.Image, err error) {
	file := os.Stdin
	if args[0] != "-" {
		if file, err = os.Open(args[0]); err != nil {
			return imported, hint.Wrap(err, "the file comes first, and then the image's name")
		}
		defer file.Close()
	}
	if imported, err = client.ImportImage(ctx, args[1], file, options); err != nil {
		err = fmt.Errorf("import %s: %w", args[0], err)
	}
	return imported, err
}

func listImages(ctx context.Context, client *hutch.Client, asJSON bool) error {
	images, err := client.Images(ctx)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(images)
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for i, image := range images {
		if i == 0 {
			fmt.Fprintln(out, "NAME\tID\tSIZE\tADDED")
		}
		fmt.Fprintf(out, "%s\t%.12s\t%s\t%s\n", printable(image.Name), strings.TrimPrefix(image.ID, "sha256:"), policy.FormatSize(image.Size), image.Added.Local().Format(time.DateOnly))
	}
	return out.Flush()
}

// showProgress keeps one line up to date on a terminal. Elsewhere progress is nil.
func showProgress() (progress func(done, total int64), erase func()) {
	if !console.IsTerminal(os.Stderr) {
		return nil, func() {}
	}
	const eraseLine = "\r\x1b[K"
	var shown time.Time
	return func(done, total int64) {
		if time.Since(shown) > 100*time.Millisecond && total > 0 {
			shown = time.Now()
			fmt.Fprintf(os.Stderr, "%s%s of %s, %d%%", eraseLine, policy.FormatSize(done), policy.FormatSize(total), 100*done/total)
		}
	}, func() { fmt.Fprint(os.Stderr, eraseLine) }
}
