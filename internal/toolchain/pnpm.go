package toolchain

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/hostpath"
)

// PnpmStore returns the store that pnpm uses for project on the host, or "" if
// it is no Node project. pnpm writes that path into node_modules and rebuilds
// it all when the path differs, so the sandbox's own store must have the same one.
//
// The path is worked out, not read from node_modules, which a sandbox can write.
func PnpmStore(home, project string) string {
	if !exists(filepath.Join(project, "package.json")) {
		return ""
	}
	config, data := pnpmFolders(home)
	for _, setting := range []string{
		os.Getenv("pnpm_config_store_dir"), os.Getenv("PNPM_CONFIG_STORE_DIR"),
		valueIn(filepath.Join(config, "config.yaml"), "storeDir", ":"),
		valueIn(filepath.Join(config, "rc"), "store-dir", "="),
		valueIn(filepath.Join(home, ".npmrc"), "store-dir", "="),
	} {
		if rest, found := strings.CutPrefix(setting, "~/"); found {
			return filepath.Join(home, rest)
		}
		if filepath.IsAbs(setting) {
			return filepath.Clean(setting)
		}
	}
	// pnpm wants hard links, so a project on another device gets a store at the
	// top of what the user can write there.
	if device := deviceOf(project); device != deviceOf(home) {
		top := project
		for dir := filepath.Dir(project); dir != "/" && deviceOf(dir) == device; dir = filepath.Dir(dir) {
			if hostpath.Writable(dir) {
				top = dir
			}
			if dir == filepath.Dir(dir) { // a drive
				break
			}
		}
		return filepath.Join(top, ".pnpm-store")
	}
	if dir := os.Getenv("PNPM_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "store")
	}
	return filepath.Join(data, "store")
}

func pnpmFolders(home string) (config, data string) {
	config, data = pnpmConfig(), ".local/share/pnpm"
	switch runtime.GOOS {
	case "darwin":
		data = "Library/pnpm"
	case "windows":
		data = "AppData/Local/pnpm"
	}
	return xdg("XDG_CONFIG_HOME", home, config), xdg("XDG_DATA_HOME", home, data)
}

// pnpmConfig is relative to a home.
func pnpmConfig() string {
	switch runtime.GOOS {
	case "darwin":
		return "Library/Preferences/pnpm"
	case "windows":
		return "AppData/Local/pnpm/config"
	}
	return ".config/pnpm"
}

// PnpmSettings returns the files, relative to a home, that point old and new versions of pnpm at store.
func PnpmSettings(store string) map[string][]byte {
	files := map[string][]byte{}
	// The first is for a Linux image, whatever the host is.
	for _, dir := range []string{".config/pnpm", pnpmConfig()} {
		files[dir+"/rc"] = []byte("store-dir=" + strconv.Quote(store) + "\n")
		files[dir+"/config.yaml"] = []byte("storeDir: " + strconv.Quote(store) + "\n")
	}
	return files
}

func xdg(variable, home, fallback string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "pnpm")
	}
	return filepath.Join(home, fallback)
}

func valueIn(file, name, separator string) string {
	data, _ := hostpath.ReadFile(file, 1<<20)
	for line := range strings.Lines(string(data)) {
		if key, value, _ := strings.Cut(line, separator); strings.TrimSpace(key) == name {
			return strings.Trim(value, " \t\r\n\"'")
		}
	}
	return ""
}

func deviceOf(path string) uint64 {
	info, _ := fileinfo.Stat(path)
	return info.ID.Device
}
