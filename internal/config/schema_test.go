package config

import (
	"slices"
	"testing"
)

func TestTheSchemaHasEachKeyOfTheUsersTables(t *testing.T) {
	var described []string
	for name, property := range Schema(true, func(string) string { return "" })["properties"].(object) {
		keys, _ := property.(object)["properties"].(object)
		for key := range keys {
			described = append(described, name+"."+key)
		}
	}
	if slices.Sort(described); !slices.Equal(described, slices.Sorted(slices.Values(tableKeys))) {
		t.Errorf("the schema has %q, and the file takes %q", described, tableKeys)
	}
}
