package manual

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch/internal/config"
)

type object = map[string]any

func policyPage(root *cobra.Command) string {
	describe := func(flag string) string {
		for _, name := range []string{"run", "create"} {
			command, _, _ := root.Find([]string{name})
			if f := command.Flags().Lookup(flag); f != nil {
				return strings.ReplaceAll(f.Usage, "`", "")
			}
		}
		return ""
	}
	project, user := keys("", config.Schema(false, describe)), keys("", config.Schema(true, describe))
	user = slices.DeleteFunc(user, func(row []string) bool {
		return slices.ContainsFunc(project, func(other []string) bool { return other[0] == row[0] })
	})
	head := []string{"Key", "Takes", "Meaning"}
	return "# Policy keys\n\nThese may stand in `hutch.toml`, in `config.toml` and in a file for `--policy`. Most are the flag of the same name. `hutch schema` prints them for an editor.\n" +
		table(head, project) + "\n## Only in config.toml\n" + table(head, user)
}

// keys returns a row for each key of a table's, and then for those of the tables in it.
func keys(prefix string, schema object) (rows [][]string) {
	if each, is := schema["additionalProperties"].(object); is {
		return keys(prefix+"NAME.", each)
	}
	var nested [][]string
	properties, _ := schema["properties"].(object)
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		key, _ := properties[name].(object)
		if meaning, _ := key["description"].(string); key["type"] != "object" {
			rows = append(rows, []string{"`" + prefix + name + "`", takes(key), meaning})
		} else {
			nested = append(nested, keys(prefix+name+".", key)...)
		}
	}
	return append(rows, nested...)
}

func takes(key object) string {
	choices, _ := key["enum"].([]string)
	switch {
	case choices != nil:
		return "`" + strings.Join(choices, "`, `") + "`"
	case key["const"] != nil:
		return fmt.Sprintf("`%v`", key["const"])
	case key["items"] != nil:
		return "a list"
	case key["pattern"] != nil:
		return "a time"
	case key["maximum"] != nil:
		return fmt.Sprint(key["minimum"], " to ", key["maximum"])
	}
	return map[string]string{"boolean": "`true`, `false`", "string": "text", "integer": "a number", "[string number]": "text or a number"}[fmt.Sprint(key["type"])]
}
