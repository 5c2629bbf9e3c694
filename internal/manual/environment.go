package manual

// variable is one of the environment. A test compares these lists with the source.
type variable struct{ name, readers, meaning string }

var settings = []variable{
	{"HUTCH_HOME", "hutch, hutchd", "the state folder; by default `$XDG_STATE_HOME/hutch`, or else `~/.local/state/hutch`"},
	{"HUTCH_SERVER", "hutch", "act on the hutchd at this URL"},
	{"HUTCH_TOKEN", "hutch", "an API key of that server's"},
	{"HUTCH_LOCAL", "hutch", "`1` is the same as `--local`"},
	{"HUTCH_TASK_SERVER", "hutch", "the hutchd for `hutch task`; by default `HUTCH_SERVER`"},
	{"HUTCH_TASK_TOKEN", "hutch", "an API key of that server's"},
	{"HUTCH_KEYCHAIN", "hutch, hutchd", "`off` puts a new vault's key in a file, and not in the keychain"},
	{"HUTCH_PAGER", "hutch", "shows `hutch diff`; by default `PAGER`, or else less"},
	{"HUTCH_KERNEL", "hutch, hutchd", "the kernel of virtual machines, unless `config.toml` names one"},
	{"HUTCH_AWAKE", "hutch, hutchd", "the default of `admission.awake`"},
	{"HUTCH_LANDLOCK_ABI", "hutch", "use no more of Landlock than this version"},
	{"SANDBOX_CLI", "hutch, hutchd", "the container engine: `docker` or `podman`"},
	{"HUTCH_BIN", "hutchd, the Go package", "the hutch program"},
	{"HUTCHD_BIN", "hutch", "the hutchd program, through which it reaches Kubernetes"},
	{"HUTCHD_API_KEY", "hutchd", "an API key of your choice, of 20 to 200 characters"},
	{"HUTCHD_DATABASE", "hutchd", "the default of `--database`"},
	{"HUTCHD_KEY_FILE", "hutchd", "the default of `--key-file`"},
	{"HUTCHD_BACKUP_DIR", "hutchd", "the default of `--backup-dir`"},
}

var inside = []variable{
	{"HUTCH_SANDBOX", "every command", "the sandbox's name"},
	{"HUTCH_VIRTUAL_KEY", "a member's sandbox", "its key for the model gateway"},
	{"HUTCH_MODELS", "a member's sandbox", "the styles of API that the gateway has"},
	{"HUTCH_TASK", "a plan's task", "its id"},
	{"HUTCH_INPUT", "a task with inputs", "this one"},
	{"HUTCH_OUTPUTS", "a plan's task", "a folder with the stdout of each task that it needs"},
	{"HUTCH_ATTEMPT", "a plan's task", "the number of this attempt"},
	{"HUTCH_TRY", "a plan's task", "the number of this try"},
	{"HUTCH_FEEDBACK", "a plan's task", "the end of the output of its check that failed"},
	{"HUTCH_SUBTASKS", "a task with `split`", "the file to write sub-tasks to"},
}

func environmentPage() string {
	rows := func(variables []variable) (rows [][]string) {
		for _, v := range variables {
			rows = append(rows, []string{"`" + v.name + "`", v.readers, v.meaning})
		}
		return rows
	}
	return "# Environment variables\n" + table([]string{"Variable", "Read by", "Meaning"}, rows(settings)) +
		"\n## Set inside a sandbox\n" + table([]string{"Variable", "For", "Holds"}, rows(inside))
}
