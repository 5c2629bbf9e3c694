package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/hutch/hutch/internal/testkit"
)

const knownValue = "a-value-bound-with-secret"

var shapedKey = "sk-" + strings.Repeat("x1", 12)

func clean(t *testing.T, name, text string) ([]byte, error) {
	return File{Path: name, source: testkit.Write(t, t.TempDir()+"/file", text), isSetting: true}.Read([]string{knownValue})
}

func checkJSON(t *testing.T, name, text, want string) {
	t.Helper()
	out, err := clean(t, name, text)
	testkit.Check(t, err)
	var got bytes.Buffer
	testkit.Check(t, json.Compact(&got, out))
	if got.String() != want {
		t.Errorf("%s\n got %s\nwant %s", text, &got, want)
	}
}

func TestCredentialsAreRemovedFromSettings(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{text: `{"apiKey":"hunter2","key":"hunter2","API_KEY_PROD":"hunter2"}`},
		{text: `{"a":"` + shapedKey + `","b":"is ` + knownValue + `","` + shapedKey + `":1}`},
		{text: `{"a":"postgres://me:hunter2@db.test/x","b":"https://me:aHVudGVyMg==@a.test","c":"--db=redis://:hun&ter2@a.test"}`},
		{text: `{"a":"https://a.test/?x=1&api_key=hunter2","b":"https://0123456789abcdef0123@a.test/1","token_url":"https://me:hunter2@a.test"}`},
		{text: `{"a":"TOKEN=hunter2 run","b":"run --token hunter2","c":"curl -H 'Authorization: Basic aHVudGVyMg'","d":"Bearer hunter2"}`},
		{`{"env":{"DB_PASSWORD":"hunter2","DEBUG":"1"}}`, `{"env":{"DEBUG":"1"}}`},
		{`{"env":[{"name":"TOKEN","value":"hunter2"},{"name":"A","value":"1"}]}`, `{"env":[{"name":"TOKEN"},{"name":"A","value":"1"}]}`},
		{`{"headers":{"Authorization":"Bearer hunter2","Accept":"*/*"}}`, `{"headers":{"Accept":"*/*"}}`},
		{`{"args":["serve","--token","hunter2","--api-key=hunter2","--port","80"]}`, `{"args":["serve","--port","80"]}`},
		{`{"args":["-e","TOKEN=hunter2","--header","X-Api-Key: hunter2","image"]}`, `{"args":["image"]}`},
		{`{"args":["-y","postgres://me:hunter2@db.test?ssl=on"]}`, `{"args":["-y"]}`},
		{`{"apiKey":"hunter2","apiKey":"$KEY"}`, `{"apiKey":"$KEY"}`},
		{"\ufeff{ // hunter2\n\"url\":\"https://a.test/*,]*/\", /* hunter2 */ \"list\":[1,],\n}", `{"url":"https://a.test/*,]*/","list":[1]}`},
	} {
		checkJSON(t, "settings.json", c.text, cmp.Or(c.want, "{}"))
	}
}

func TestOrdinarySettingsSurvive(t *testing.T) {
	for _, text := range []string{
		`{"model":"big","maxTokens":12345678901234567890,"auth":{"selectedType":"oauth"},"useAuth":true,"token":null}`,
		`{"apiKey":"$KEY","token":"${KEY}","secret":"{env:KEY}","env_key":"MY_KEY","Authorization":"Bearer ${KEY}"}`,
		`{"a":"postgres://me:${PASSWORD}@db.test","b":"ssh://git@a.test:22/x","c":"run --token $KEY","d":"X-Api-Key: ${KEY}"}`,
		`{"bindings":[{"command":"clear","key":"ctrl+shift+k"},{"key":"escape"},{"key":"ctrl+x ctrl+e"},{"key":"F5"}],"hotkey":"?"}`,
		`{"deny":["Read(./.env)","Read(**/*.key)","Bash(gh auth token:*)","Bash(export TOKEN=*)","Bash(login --password *)"]}`,
		// In opencode the last rule that matches wins, so their order matters.
		`{"permission":{"bash":{"git push":"allow","gh auth *":"deny","*":"ask"},"read":{"*.key":"deny"}}}`,
		`{"preferred_auth_method":"apikey","cli_auth_credentials_store":"file","bearer_token_env_var":"TOKEN","token_url":"https://a.test"}`,
		`{"args":["--no-auth","server.js","--oauth","--port","80","--token","$KEY","-e","TOKEN"]}`,
		`{"prompt":"Never print a secret: ask first. The key: be brief."}`,
	} {
		checkJSON(t, "settings.json", text, text)
	}
}

func TestClaudeStateKeepsOnlySettings(t *testing.T) {
	checkJSON(t, claudeState, `{"theme":"dark","oauthAccount":{"email":"me@a.test"},"projects":{"/other":{}}}`, `{"theme":"dark"}`)
}

func TestCredentialsAreRemovedFromTOML(t *testing.T) {
	const kept = "model = 'big'\n[[profiles]]\nenv_key = 'MY_KEY'\n[servers.a]\n"
	out, err := clean(t, "config.toml", kept+"args = ['run', '--token', 'hunter2'] # hunter2\nbearer_token = 'hunter2'\nenv = {A = '1', TOKEN = 'hunter2'}")
	testkit.Check(t, err)
	var got, want map[string]any
	testkit.Check(t, toml.Unmarshal(out, &got))
	testkit.Check(t, toml.Unmarshal([]byte(kept+"args = ['run']\nenv = {A = '1'}"), &want))
	if !reflect.DeepEqual(got, want) || bytes.Contains(out, []byte("hunter2")) {
		t.Errorf("got\n%s", out)
	}
}

func TestFilesThatCannotBeCleanedStayOut(t *testing.T) {
	for name, text := range map[string]string{"a.json": `{"token": hunter2}`, "a.toml": "token = hunter2", "a.md": "use " + shapedKey, "a.sh": knownValue} {
		if out, err := clean(t, name, text); out != nil || err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %q, %v", name, out, err)
		}
	}
	if out, err := clean(t, "a.md", "keep the token secret"); string(out) != "keep the token secret" {
		t.Errorf("plain instructions: got %q, %v", out, err)
	}
}
