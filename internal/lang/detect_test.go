package lang

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"
)

// The snippets and their labels were written by a model.
func TestRouting(t *testing.T) {
	data, err := os.ReadFile("testdata/routing.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	right, all := 0, 0
	for line := range bytes.Lines(data) {
		var snippet struct{ Language, Code string }
		if err := json.Unmarshal(line, &snippet); err != nil {
			t.Fatal(err)
		}
		if all++; Detect(snippet.Code) == snippet.Language {
			right++
		} else {
			t.Logf("%q is %s", snippet.Code, snippet.Language)
		}
	}
	if t.Logf("%d of %d are right", right, all); all < 200 || right*100 < all*98 {
		t.Error("the target is 98% of at least 200")
	}
}

func TestPlainJavaScriptIsDetected(t *testing.T) {
	for source, want := range map[string]string{
		"const x = 5": JavaScript, "console.log(1)": JavaScript, "import fs from 'fs'": JavaScript, "let n: number = 1": TypeScript,
		"let x=5": Shell, "function f() { ls; }": Shell, "var = 1": Python, "import os": Python,
	} {
		if got := Detect(source); got != want {
			t.Errorf("%q is %s", source, got)
		}
	}
}
